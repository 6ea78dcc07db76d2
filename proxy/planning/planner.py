"""The planner: one function from a situation to a plan, for serving, replay and `observe`."""

from functools import partial

from proxy.ledger.record import Usage
from proxy.planning.caching import CachePlan, plan_cache
from proxy.planning.context import RequestContext
from proxy.planning.demand import Demand, demand_of
from proxy.planning.markers import Placement
from proxy.planning.plan import Plan
from proxy.planning.routing import choose_route
from proxy.planning.shadow import CacheForecast
from proxy.planning.trimming import plan_with_trims


def plan(context: RequestContext) -> Plan:
    demand = demand_of(context)
    return plan_with_trims(context, demand, partial(_route_and_cache, demand))


def _route_and_cache(demand: Demand, context: RequestContext) -> Plan:
    route = choose_route(context, demand)
    if known := context.known(route.model):
        return Plan(context, demand, route, known, plan_cache(context, known))
    markers = context.prompt.client_markers
    untouched = CachePlan(Placement(markers), CacheForecast(route.model, markers), Usage())
    return Plan(context, demand, route, context.ruleset.catalogue.get(route.model), untouched)
