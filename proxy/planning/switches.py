"""A change of model as a bet: whether it is one, and what its way back may cost."""

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan
from routing_rules.vocabulary import PROMOTED


def is_bet(plan: Plan) -> bool:
    """Whether the gateway chose the plan's model in order to save money."""
    context, requested = plan.context, plan.context.known(plan.context.requested)
    is_chosen = plan.demand.task.choice or context.caller.pin or context.prompt.thread == "continue"
    if is_chosen or plan.model is None or requested is None:
        return False
    return context.rank(plan.model) <= context.rank(requested)


def shared_tokens(context: RequestContext, routed: Usage, unrouted: Usage) -> int:
    """The start of a prompt that other conversations cached, and keep warm.

    Counting it would leave a new tenant no room for a second cheaper model.
    """
    is_first = context.prompt.is_opening and context.conversation.shared_tokens is None
    found = max(routed.cache_read, unrouted.cache_read)
    return found if is_first else context.conversation.shared_tokens or 0


def way_back_usd(plan: Plan, routed: Usage, unrouted: Usage) -> float:
    """What it costs at most to return to the requested model, whose entry may have expired."""
    context, requested = plan.context, plan.context.known(plan.context.requested)
    if requested is None or not (plan.is_routed and plan.ttl and _may_return(plan)):
        return 0.0
    tokens = unrouted.cache_read + unrouted.cache_write - shared_tokens(context, routed, unrouted)
    prices = requested.prices_at(unrouted.prompt)
    return max(tokens, 0) * (write_price(prices, plan.ttl) - prices.cache_read)


def _may_return(plan: Plan) -> bool:
    """Whether a later request may take the conversation back to the requested model."""
    goes_on = plan.context.purpose.role in ("main", "subagent")
    is_for_good = plan.context.prompt.thread or is_for_whole_job(plan)
    return is_bet(plan) and goes_on and not is_for_good


def is_for_whole_job(plan: Plan) -> bool:
    name = plan.demand.task.rule
    return name == PROMOTED or any(
        rule.name == name and rule.tier and not rule.when.varies_by_turn
        for rule in plan.context.rules.rules
    )
