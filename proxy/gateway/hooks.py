"""Where capture sees what a request's decisions rest on, and a bundle's replay supplies it."""

from proxy.gateway.attempt import Call
from proxy.gateway.rewriter import Rewritten
from proxy.http import Request
from proxy.planning.context import RequestContext


class CaptureHooks:
    """This one looks away."""

    def arrives(self, context: RequestContext) -> RequestContext:
        """Before anything is learned from the request."""
        return context

    def inherits(
        self, context: RequestContext, rewritten: Rewritten
    ) -> tuple[RequestContext, Rewritten]:
        """With the rewrites and trims that stand, just before the plan is made."""
        return context, rewritten

    def sends(self, call: Call, request: Request) -> None:
        """Before each upstream call that a request leads to."""
