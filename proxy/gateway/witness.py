"""Where capture sees what a request's decisions rest on, and a bundle's replay supplies it."""

from proxy.gateway.call import Call
from proxy.gateway.rewriter import Rewritten
from proxy.http import Request
from proxy.planning.situation import Situation


class Witness:
    """This one looks away."""

    def arrives(self, situation: Situation) -> Situation:
        """Before anything is learned from the request."""
        return situation

    def inherits(self, situation: Situation, rewritten: Rewritten) -> tuple[Situation, Rewritten]:
        """With the rewrites and trims that stand, just before the plan is made."""
        return situation, rewritten

    def sends(self, call: Call, request: Request) -> None:
        """Before each upstream call that a request leads to."""
