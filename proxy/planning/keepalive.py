"""Planning keep-alives: which of a conversation's entries to refresh in the coming pause."""

from typing import NamedTuple

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.context import RequestContext
from proxy.planning.horizon import chance_of_needing, requests_until_needed
from proxy.planning.lifetime import KEEPALIVE_INTERVAL, best_keepalive_plan, write_price
from proxy.planning.loss_limit import Position
from proxy.planning.plan import Plan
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
    limited: list[str]
    """The levers whose keep-alives the loss limit has ruled out."""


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


def takes_keepalives(context: RequestContext, model: Model) -> bool:
    is_failing = context.tenant.breaker.is_cooling_down("keepalive", model.id, context.now)
    return model.keepalive and not is_failing


def paying_lever(is_current: bool) -> str:
    """Without routing, no keep-alive would go to a model that the conversation is not on."""
    return "cache_lifetime" if is_current else "routing"


def room_usd(position: Position, tenant: Tenant, lease: Lease) -> float:
    """What the loss limit leaves for keep-alives.

    It is less where the client caches for an hour, since few pauses outlast that, and some people
    never come back after one.
    """
    if not lease.is_clients_hour:
        return position.room_usd
    baseline = sum(each.baseline_usd for each in tenant.loss_limit.traffic.values())
    allowed = min(position.allowed_usd, _HOURLY_ALLOWANCE_USD + _HOURLY_LOSS_SHARE * baseline)
    return position._replace(allowed_usd=allowed).room_usd


def keepalive_usd(model: Model, lease: Lease) -> float:
    return usage_usd(model, Usage(input=lease.uncached_tokens, cache_read=lease.tokens))


def due_at(lease: Lease) -> float:
    return lease.renewed_at + KEEPALIVE_INTERVAL[lease.ttl]


def plan_keepalives(
    plan: Plan, current: Model, wait: Wait, ruled_out: str | None = None
) -> KeepaliveSchedule:
    """Call it once the conversation's state has moved on to this request."""
    context, schedule = plan.context, KeepaliveSchedule({}, [], [])
    reason = ruled_out or never_kept_because(context)
    if context.purpose.role == "subagent" and wait == "turn":
        reason = "a finished subagent"
    if reason:
        if context.conversation.attended and context.purpose.role != "fork":
            schedule.decisions.append(Decision("keepalive", "none", reason))
        return schedule
    context = context.answered()
    for model_id, lease in context.conversation.leases.items():
        model, is_current = context.known(model_id), model_id == current.id
        is_live = not lease.is_ended and lease.renewed_at + lease.ttl > context.now
        if not (model and is_live):
            continue
        if not takes_keepalives(context, model):
            reason = "a keep-alive has not worked as documented"
            schedule.decisions.append(Decision("keepalive", f"none on {model.id}", reason))
        elif is_current or (_may_return_to(context, model, current) and not _is_cut(plan, model)):
            _add_lease(schedule, context, model, wait, is_current)
    return schedule


def _is_cut(plan: Plan, model: Model) -> bool:
    """Whether the plan's new trim replaces the prefix that another model has cached."""
    prompt, variant = plan.context.prompt, plan.variant._replace(model=model.id)
    return plan.new_trim is not None and not any(
        entry.block < len(prompt.blocks) and variant.prefix_key(entry.block) == entry.key
        for entry in plan.context.conversation.entries_on(model.id)[-1:]
    )


def _add_lease(
    schedule: KeepaliveSchedule, context: RequestContext, model: Model, wait: Wait, is_current: bool
) -> None:
    lease, lever = context.conversation.leases[model.id], paying_lever(is_current)
    read_usd = keepalive_usd(model, lease)
    limit = keepalive_limit(context.rules, read_usd, lease)
    count, decision = _plan_one(context, model, lease, wait, is_current, limit)
    if count:
        position = context.position(lever)
        room = room_usd(position, context.tenant, lease)
        if count * read_usd > room:
            limit = max(int(room / read_usd), 0)
            count, decision = _plan_one(context, model, lease, wait, is_current, limit)
        if read_usd > position.room_usd:
            schedule.limited.append(lever)
            reason = position.why_not(read_usd, context.traffic)
            schedule.decisions.append(Decision("loss_limit", "no keep-alive", reason))
    schedule.counts[model.id] = count
    if count:
        schedule.decisions.append(decision)


def _may_return_to(context: RequestContext, model: Model, current: Model) -> bool:
    """Whether a later turn could need this model. None can if the client itself has left it."""
    requested = context.known(context.requested) or current
    is_allowed = context.rank(model) <= context.rank(requested)
    is_stronger = context.rank(model) > context.rank(current)
    return is_stronger and (is_allowed or context.prompt.model.lower() == AUTO)


def _plan_one(
    context: RequestContext, model: Model, lease: Lease, wait: Wait, is_current: bool, limit: int
) -> tuple[int, Decision]:
    read_usd = keepalive_usd(model, lease)
    interval = KEEPALIVE_INTERVAL[lease.ttl]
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
        limit=limit,
        head_start=context.conversation.last_at - lease.renewed_at,
    )
    choice = f"up to {best.calls} on {model.id}"
    reason = f"cheapest for a {wait} wait" if is_current else MAY_RETURN
    options = (Option("none", best.unkept_usd), Option(choice, best.usd))
    return best.calls, Decision("keepalive", choice, f"{reason}, one every {interval} s", options)
