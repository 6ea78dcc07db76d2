"""OpenAI's two APIs, translated at the edge into the Messages API."""

from proxy.server.dialects.edge import Edge
from proxy.server.dialects.errors import error_for

__all__ = ["Edge", "error_for"]
