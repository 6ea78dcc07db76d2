"""What a finished call means for the loss limit, and for the cache features that it relied on."""

from typing import NamedTuple

from proxy.ledger.record import CallRecord, CooldownCause, Usage
from proxy.levers import REGISTERED
from proxy.levers.cache_lifetime import CacheLifetime
from proxy.levers.routing import Routing
from proxy.planning import updates
from proxy.planning.circuit_breaker import CacheFeature
from proxy.planning.loss_limit import Bet
from proxy.planning.plan import Plan
from proxy.planning.switches import is_bet, shared_tokens, way_back_usd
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


class BetSettlement:
    """Hands what one planned call shows to `updates`, and notes it on its record and `stops`."""

    def __init__(self, plan: Plan, record: CallRecord, stops: list[Stop]) -> None:
        self._plan, self._record, self._stops = plan, record, stops
        self._context = context = plan.context
        self._is_first = context.conversation.last_prompt is None or context.prompt.is_opening
        self._has_own_way_back = context.own_way_back is not None

    def check_cache(self, model: Model, opening: Usage, now: float) -> None:
        """Call it before the conversation's state moves on to this request."""
        tenant, record = self._context.tenant, self._record
        has_expired = record.miss is not None and record.miss.cause == "expired"
        if has_expired or _outlived_expiry(self._plan, model, opening):
            updates.note_expiry(tenant, was_on_time=has_expired)
        match _feature_tested(self._plan, model, record):
            case feature, True:
                updates.note_feature_worked(tenant, feature, model.id)
            case feature, False if updates.note_feature_failed(tenant, feature, model.id, now):
                what = "a keep-alive" if feature == "keepalive" else "the 1-hour TTL"
                record.upstream_fault = f"{what} on {model.id} did not keep its entry"
                self._stops.append(Stop(CacheLifetime.name, "upstream", record.upstream_fault))

    def count_savings(self, now: float, is_declined: bool = False) -> None:
        plan, context, record = self._plan, self._context, self._record
        savings, opens = _counted_savings(plan, record), self._is_first and not is_declined
        updates.note_savings(context.tenant, context.traffic, savings, record.baseline_usd, opens)
        # A change that seems to risk nothing passes the limit, so a wrong forecast must stop it.
        for lever in REGISTERED:
            change = plan.new_changes.get(lever.name)
            if change and change.stake_usd <= 0 and savings.get(lever.name, 0.0) < 0:
                position = context.position(lever.name, lever.credited_with)
                if position.lost_usd > position.allowed_usd:
                    updates.note_unforeseen_loss(context, lever.name, now)
                    record.limited += (lever.name,)

    def count_way_back(self, without: dict[str, Usage], wait: Wait, now: float) -> None:
        context, tenant, conversation = (
            self._context,
            self._context.tenant,
            self._context.conversation,
        )
        if context.purpose.role not in ("main", "subagent"):
            return
        routed = self._record.usage
        unrouted = without.get(Routing.name, routed)
        if self._has_own_way_back and conversation.way_back:
            updates.withdraw_bets(tenant, [conversation.way_back], now)
        if bet := _way_back(self._plan, routed, unrouted, wait):
            updates.place_bets(tenant, [bet], now)
        updates.note_way_back(conversation, bet, shared_tokens(context, routed, unrouted))

    def report_stops(self, now: float) -> None:
        context = self._context
        for lever in self._record.limited:
            if updates.note_stop(context.tenant, context.traffic, lever, now):
                reason = f"it has reached its loss limit for {context.traffic}"
                self._stops.append(Stop(lever, "loss", reason))


def _counted_savings(plan: Plan, record: CallRecord) -> dict[str, float]:
    """A model that the person chose, or that `auto` needed, is no bet of the gateway's."""
    is_left_out = plan.is_routed and not is_bet(plan)
    return {
        lever: usd
        for lever, usd in record.savings.items()
        if not (lever == Routing.name and is_left_out and usd < 0)
    }


def _way_back(plan: Plan, routed: Usage, unrouted: Usage, wait: Wait) -> Bet | None:
    """It is open for as long as the requested model's entry would have lived."""
    context, usd = plan.context, way_back_usd(plan, routed, unrouted)
    # A finished subagent is rarely resumed, and a session starts many.
    if not usd or (context.purpose.role == "subagent" and wait == "turn"):
        return None
    return Bet(context.traffic, Routing.name, usd, context.now + plan.ttl)


def _feature_tested(
    plan: Plan, model: Model, record: CallRecord
) -> tuple[CacheFeature, bool] | None:
    """The feature of ours that alone can have kept this request's entry, and whether it did."""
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


def _outlived_expiry(plan: Plan, model: Model, opening: Usage) -> bool:
    """Whether upstream has read an entry that expired long ago by our clock, as after a step."""
    context = plan.context
    return any(
        entry.expires + FIVE_MINUTES < context.now
        and plan.forecast.hit_tokens < entry.tokens
        and opening.cache_read >= entry.tokens - _UNCACHED_TOKENS
        for entry in context.conversation.entries_on(model.id)[-1:]
    )
