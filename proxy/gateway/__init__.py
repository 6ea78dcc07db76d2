"""The path of a request, with the I/O that the planner leaves out."""

from proxy.gateway.gateway import Gateway

__all__ = ["Gateway"]
