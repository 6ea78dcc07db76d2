"""The planner: one function from a situation to a plan, for serving, replay and `observe`."""

from functools import partial

from proxy.ledger.record import Usage
from proxy.planning.caching import CachePlan, plan_cache
from proxy.planning.demand import Demand, demand_of
from proxy.planning.markers import Placement
from proxy.planning.plan import Plan
from proxy.planning.routing import choose_route
from proxy.planning.shadow import Forecast
from proxy.planning.situation import Situation
from proxy.planning.trimming import plan_with_trims


def plan(situation: Situation) -> Plan:
    demand = demand_of(situation)
    return plan_with_trims(situation, demand, partial(_route_and_cache, demand))


def _route_and_cache(demand: Demand, situation: Situation) -> Plan:
    route = choose_route(situation, demand)
    if known := situation.known(route.model):
        return Plan(situation, demand, route, known, plan_cache(situation, known))
    markers = situation.prompt.client_markers
    untouched = CachePlan(Placement(markers), Forecast(route.model, markers), Usage())
    return Plan(situation, demand, route, situation.ruleset.catalogue.get(route.model), untouched)
