"""The built-in page: what was spent and saved, and what to change next."""

from proxy.reporting.page.routes import add_routes

__all__ = ["add_routes"]
