"""What is to be sent, with the reasons and the dollars behind it."""

from dataclasses import dataclass
from typing import NamedTuple

from proxy.ledger.record import Decision, Lever, TrimEvent
from proxy.planning.caching import CachePlan
from proxy.planning.context import RequestContext
from proxy.planning.demand import Demand
from proxy.planning.routing import Route
from proxy.prompt.trims import Trim
from routing_rules.catalogue import Model


class Trimming(NamedTuple):
    """A new trim, which must be recorded before the request is sent."""

    trim: Trim
    events: tuple[TrimEvent, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    context: RequestContext
    demand: Demand
    route: Route
    model: Model | None
    """None for a model without a price."""
    cache: CachePlan
    trimming: Trimming | None = None
    weighed_trim: Decision | None = None

    @property
    def is_routed(self) -> bool:
        return self.route.model != self.context.requested

    @property
    def changes(self) -> set[Lever]:
        """The levers that this plan pulls. Rewrites are settled before it, and are not here."""
        pulled: dict[Lever, bool] = {
            "cache_markers": bool(self.cache.placement.added),
            "cache_lifetime": self.cache.raised,
            "trimming": self.trimming is not None,
            "routing": self.is_routed and self.context.prompt.thread != "continue",
        }
        return {lever for lever, is_pulled in pulled.items() if is_pulled}

    @property
    def decisions(self) -> list[Decision]:
        decisions = [self.demand.decision, self.route.decision]
        if added := self.cache.placement.added:
            decisions.append(Decision("cache_markers", ", ".join(added), "the client left it out"))
        return [
            decision
            for decision in (*decisions, self.cache.lifetime, self.weighed_trim)
            if decision
        ]
