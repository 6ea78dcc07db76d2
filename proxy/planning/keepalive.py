"""Which of a conversation's entries to keep alive through the pause that has just begun."""

import sys
from dataclasses import replace

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.context import RequestContext
from proxy.planning.horizon import chance_of_needing, requests_until_needed
from proxy.planning.lifetime import KEEPALIVE_INTERVAL, best_keepalive_plan, write_price
from proxy.planning.prices import usage_usd
from proxy.planning.projection import Projection
from proxy.planning.state import Lease, Tenant
from proxy.planning.traffic_stats import Wait
from proxy.prompt.needs import keepalive_obstacle
from routing_rules.catalogue import Model
from routing_rules.schema import Rules
from routing_rules.vocabulary import AUTO

_SECONDS_PER_REQUEST = 30
"""While a conversation is busy; it prices the keep-alives of a detour."""
_HOURLY_ALLOWANCE_USD = 0.02
_HOURLY_LOSS_SHARE = 0.005


def never_kept_because(context: RequestContext) -> str | None:
    if context.rules.observe or not context.rules.cache.keepalive.enabled:
        return "the rules turn them off"
    if context.caller.subscription:
        return "a subscription login"
    if context.purpose.role not in ("main", "subagent"):
        return "a call that nothing follows"
    if not context.may_use("cache_lifetime"):
        return "bypassed or resting"
    return keepalive_obstacle(context.prompt)


def keepalive_limit(rules: Rules, read_usd: float, lease: Lease | None = None) -> int:
    """How many more the caps allow in this pause."""
    caps = rules.cache.keepalive
    count = caps.max_count - (lease.sent if lease else 0)
    dollars = caps.max_usd - (lease.spent_usd if lease else 0.0)
    return max(0, min(count, int(dollars / read_usd) if read_usd else 0))


def affordable(tenant: Tenant, lease: Lease, read_usd: float) -> int:
    """How many more the loss limit allows. It binds only where the client caches for an hour.

    Few pauses outlast the hour, and some people never come back after one.
    """
    if not lease.is_clients_hour or not read_usd:
        return sys.maxsize
    upkeep = tenant.hourly_upkeep
    allowed = _HOURLY_ALLOWANCE_USD + _HOURLY_LOSS_SHARE * upkeep.baseline_usd + upkeep.spared_usd
    return max(0, int((allowed - upkeep.spent_usd) / read_usd))


def keepalive_usd(model: Model, lease: Lease) -> float:
    return usage_usd(model, Usage(input=lease.uncached_tokens, cache_read=lease.tokens))


def due_at(lease: Lease) -> float:
    return lease.renewed_at + KEEPALIVE_INTERVAL[lease.ttl]


def plan_keepalives(context: RequestContext, current: Model, wait: Wait) -> list[Decision]:
    """Sets `planned` on each of the conversation's leases, and drops those that are of no use."""
    if context.purpose.role == "fork":
        return []
    leases = context.conversation.leases
    reason = never_kept_because(context)
    if context.purpose.role == "subagent" and wait == "turn":
        reason = "a finished subagent"
    if reason:
        leases.clear()
        return [Decision("keepalive", "none", reason)] if context.conversation.attended else []
    # The plan's own outlook is from before the reply, and only partly worked out.
    context, conversation = replace(context), context.conversation
    context.projection = Projection(
        context.tenant.stats(conversation), conversation, conversation.age
    )
    decisions = []
    for model_id, lease in list(leases.items()):
        model = context.known(model_id)
        is_detour = model_id != current.id
        expired = lease.renewed_at + lease.ttl <= context.now
        if not model or expired or (is_detour and not _is_way_back(context, model, current)):
            del leases[model_id]
            continue
        decision = _plan_one(context, model, lease, wait, is_detour)
        if lease.planned:
            decisions.append(decision)
    return decisions


def _is_way_back(context: RequestContext, model: Model, current: Model) -> bool:
    """A model that the client itself has left is one that no later turn can be routed to."""
    requested = context.known(context.requested) or current
    is_allowed = context.rank(model) <= context.rank(requested)
    is_stronger = context.rank(model) > context.rank(current)
    return is_stronger and (is_allowed or context.prompt.model.lower() == AUTO)


def _plan_one(
    context: RequestContext, model: Model, lease: Lease, wait: Wait, is_detour: bool
) -> Decision:
    read_usd = keepalive_usd(model, lease)
    interval = KEEPALIVE_INTERVAL[lease.ttl]
    lease.planned = limit = keepalive_limit(context.rules, read_usd, lease)
    if context.rules.cache.keepalive.policy == "fixed":
        return Decision("keepalive", f"up to {limit} on {model.id}", "the rules fix it")
    limit = min(limit, affordable(context.tenant, lease, read_usd))
    prices = model.prices_at(lease.tokens)
    rewrite_usd = lease.tokens * (write_price(prices, lease.ttl) - prices.cache_read)
    if is_detour:
        detour_seconds = requests_until_needed(context, model) * _SECONDS_PER_REQUEST
        rewrite_usd *= chance_of_needing(context, model)
        rewrite_usd -= read_usd * detour_seconds / interval
    vigil = best_keepalive_plan(
        context.projection,
        wait,
        ttl=lease.ttl,
        read_usd=read_usd,
        rewrite_usd=rewrite_usd,
        limit=limit,
        head_start=context.conversation.last_at - lease.renewed_at,
    )
    lease.planned = vigil.calls
    choice = f"up to {vigil.calls} on {model.id}"
    reason = "keeps the way back open" if is_detour else f"cheapest for a {wait} wait"
    options = (Option("none", vigil.unkept_usd), Option(choice, vigil.usd))
    return Decision("keepalive", choice, f"{reason}, one every {interval} s", options)
