"""OpenAI's two APIs, translated at the edge into the Messages API."""

from proxy.dialects.edge import Edge
from proxy.dialects.errors import error_for

__all__ = ["Edge", "error_for"]
