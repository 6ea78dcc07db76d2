"""Planning keep-alives: which of a conversation's entries to refresh in the coming pause."""

import sys
from dataclasses import replace
from typing import NamedTuple

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.context import RequestContext
from proxy.planning.horizon import chance_of_needing, requests_until_needed
from proxy.planning.lifetime import KEEPALIVE_INTERVAL, best_keepalive_plan, write_price
from proxy.planning.prices import usage_usd
from proxy.planning.state import Lease, Tenant
from proxy.planning.traffic_stats import Wait
from proxy.prompt.needs import keepalive_obstacle
from routing_rules.catalogue import Model
from routing_rules.schema import Rules
from routing_rules.vocabulary import AUTO

MAY_RETURN = "a later turn may need this model again"

_SECONDS_PER_REQUEST = 30
"""While a conversation is busy; it prices the time that it spends on a cheaper model."""
_HOURLY_ALLOWANCE_USD = 0.02
_HOURLY_LOSS_SHARE = 0.005


class KeepaliveSchedule(NamedTuple):
    counts: dict[str, int]
    """By model, how many to send. The conversation's other leases are of no further use."""
    decisions: list[Decision]


def never_kept_because(context: RequestContext) -> str | None:
    why = context.restrictions("cache_lifetime")
    if "observe" in why or not context.rules.cache.keepalive.enabled:
        return "the rules turn them off"
    if context.caller.may_be_subscription:
        return "a login that may be a subscription"
    if context.purpose.role not in ("main", "subagent"):
        return "a call that nothing follows"
    if why:
        return f"the lever is off ({why[0]})"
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


def plan_keepalives(context: RequestContext, current: Model, wait: Wait) -> KeepaliveSchedule:
    """Call it once the conversation's state has moved on to this request."""
    schedule = KeepaliveSchedule({}, [])
    reason = never_kept_because(context)
    if context.purpose.role == "subagent" and wait == "turn":
        reason = "a finished subagent"
    if reason:
        if context.conversation.attended and context.purpose.role != "fork":
            schedule.decisions.append(Decision("keepalive", "none", reason))
        return schedule
    context = replace(context, is_answered=True)
    for model_id, lease in context.conversation.leases.items():
        model, is_current = context.known(model_id), model_id == current.id
        is_live = not lease.is_ended and lease.renewed_at + lease.ttl > context.now
        if model and is_live and (is_current or _may_return_to(context, model, current)):
            schedule.counts[model_id], decision = _plan_one(context, model, lease, wait, is_current)
            if schedule.counts[model_id]:
                schedule.decisions.append(decision)
    return schedule


def _may_return_to(context: RequestContext, model: Model, current: Model) -> bool:
    """Whether a later turn could need this model. None can if the client itself has left it."""
    requested = context.known(context.requested) or current
    is_allowed = context.rank(model) <= context.rank(requested)
    is_stronger = context.rank(model) > context.rank(current)
    return is_stronger and (is_allowed or context.prompt.model.lower() == AUTO)


def _plan_one(
    context: RequestContext, model: Model, lease: Lease, wait: Wait, is_current: bool
) -> tuple[int, Decision]:
    read_usd = keepalive_usd(model, lease)
    interval = KEEPALIVE_INTERVAL[lease.ttl]
    limit = keepalive_limit(context.rules, read_usd, lease)
    if context.rules.cache.keepalive.policy == "fixed":
        return limit, Decision("keepalive", f"up to {limit} on {model.id}", "the rules fix it")
    prices = model.prices_at(lease.tokens)
    rewrite_usd = lease.tokens * (write_price(prices, lease.ttl) - prices.cache_read)
    if not is_current:
        seconds_away = requests_until_needed(context, model) * _SECONDS_PER_REQUEST
        rewrite_usd *= chance_of_needing(context, model)
        rewrite_usd -= read_usd * seconds_away / interval
    best = best_keepalive_plan(
        context.projection,
        wait,
        ttl=lease.ttl,
        read_usd=read_usd,
        rewrite_usd=rewrite_usd,
        limit=min(limit, affordable(context.tenant, lease, read_usd)),
        head_start=context.conversation.last_at - lease.renewed_at,
    )
    choice = f"up to {best.calls} on {model.id}"
    reason = f"cheapest for a {wait} wait" if is_current else MAY_RETURN
    options = (Option("none", best.unkept_usd), Option(choice, best.usd))
    return best.calls, Decision("keepalive", choice, f"{reason}, one every {interval} s", options)
