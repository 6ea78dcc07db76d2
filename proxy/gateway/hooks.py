"""The points at which capture records a request's inputs, and a replay supplies them."""

from proxy.gateway.attempt import AnyAttempt
from proxy.planning.context import RequestContext


class CaptureHooks:
    """The hooks, which here do nothing."""

    def on_request(self, context: RequestContext) -> RequestContext:
        """Called before anything is learned from the request."""
        return context

    def before_plan(self, context: RequestContext) -> RequestContext:
        """Called each time that the request is planned."""
        return context

    def on_attempt(self, attempt: AnyAttempt) -> None:
        """Called before each upstream call that a request leads to."""
