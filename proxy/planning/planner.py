"""The planner: one function from a situation to a plan, for serving, replay and `observe`."""

from dataclasses import dataclass

from proxy.ledger.record import Decision, Lever, Usage
from proxy.planning.caching import CachePlan, plan_cache
from proxy.planning.demand import Demand, demand_of
from proxy.planning.markers import Placement
from proxy.planning.routing import Route, choose_route
from proxy.planning.shadow import Forecast
from proxy.planning.situation import Situation
from routing_rules.catalogue import Model


@dataclass(frozen=True, slots=True)
class Plan:
    situation: Situation
    demand: Demand
    route: Route
    model: Model | None
    """None for a model without a price."""
    cache: CachePlan

    @property
    def is_routed(self) -> bool:
        return self.route.model != self.situation.requested

    @property
    def changes(self) -> set[Lever]:
        """The levers that this plan pulls. Rewrites are settled before it, and are not here."""
        pulled: dict[Lever, bool] = {
            "cache_markers": bool(self.cache.placement.added),
            "cache_lifetime": self.cache.raised,
            "routing": self.is_routed and self.situation.prompt.thread != "continue",
        }
        return {lever for lever, is_pulled in pulled.items() if is_pulled}

    @property
    def decisions(self) -> list[Decision]:
        decisions = [self.demand.decision, self.route.decision]
        if added := self.cache.placement.added:
            decisions.append(Decision("cache_markers", ", ".join(added), "the client left it out"))
        return [decision for decision in (*decisions, self.cache.lifetime) if decision]


def plan(situation: Situation) -> Plan:
    demand = demand_of(situation)
    route = choose_route(situation, demand)
    if known := situation.known(route.model):
        return Plan(situation, demand, route, known, plan_cache(situation, known))
    markers = situation.prompt.client_markers
    untouched = CachePlan(Placement(markers), Forecast(route.model, markers), Usage())
    return Plan(situation, demand, route, situation.ruleset.catalogue.get(route.model), untouched)
