"""What a finished call means for the loss limit, and for the cache features that it relied on."""

from typing import NamedTuple

from proxy.ledger.record import CallRecord, CooldownCause, Usage
from proxy.levers.routing import Routing, is_bet, way_back_usd
from proxy.planning.circuit_breaker import CacheFeature
from proxy.planning.loss_limit import Bet
from proxy.planning.plan import Plan
from proxy.planning.traffic_stats import Wait
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from routing_rules.catalogue import Model

COUNTS_AS_HIT = 0.9

_UNCACHED_TOKENS = 8
"""A few tokens follow even a marker on the last block."""


class Stop(NamedTuple):
    """A lever, or a part of one, that has just been stopped. The operator is told."""

    lever: str
    cause: CooldownCause
    reason: str


def counted_savings(plan: Plan, record: CallRecord) -> dict[str, float]:
    """A model that the person chose, or that `auto` needed, is no bet of the gateway's."""
    is_left_out = plan.is_routed and not is_bet(plan)
    return {
        lever: usd
        for lever, usd in record.savings.items()
        if not (lever == Routing.name and is_left_out and usd < 0)
    }


def way_back(plan: Plan, routed: Usage, unrouted: Usage, wait: Wait) -> Bet | None:
    """It is open for as long as the requested model's entry would have lived."""
    context, usd = plan.context, way_back_usd(plan, routed, unrouted)
    # A finished subagent is rarely resumed, and a session starts many.
    if not usd or (context.purpose.role == "subagent" and wait == "turn"):
        return None
    return Bet(context.traffic, Routing.name, usd, context.now + plan.ttl)


def feature_tested(
    plan: Plan, model: Model, record: CallRecord
) -> tuple[CacheFeature, bool] | None:
    """The feature of ours that alone can have kept this request's entry, and whether it did.

    Call it before the conversation's state moves on to this request.
    """
    context, lease = plan.context, plan.context.conversation.leases.get(model.id)
    if lease is None or plan.forecast.hit_tokens < lease.tokens * COUNTS_AS_HIT:
        return None
    if context.conversation.is_presumed_warm or (
        record.miss and record.miss.cause != "unexplained"
    ):
        return None
    idle, has_worked = context.now - lease.used_at, record.miss is None
    if lease.sent and idle > lease.ttl:
        return "keepalive", has_worked
    if lease.ttl == ONE_HOUR and not lease.is_clients_hour and idle > FIVE_MINUTES:
        return "one_hour_ttl", has_worked
    return None


def outlived_expiry(plan: Plan, model: Model, opening: Usage) -> bool:
    """Whether upstream has read an entry that expired long ago by our clock, as after a step."""
    context = plan.context
    return any(
        entry.expires + FIVE_MINUTES < context.now
        and plan.forecast.hit_tokens < entry.tokens
        and opening.cache_read >= entry.tokens - _UNCACHED_TOKENS
        for entry in context.conversation.entries_on(model.id)[-1:]
    )
