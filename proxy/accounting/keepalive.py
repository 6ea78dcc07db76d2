"""The account of a keep-alive: all cost, and no baseline."""

from dataclasses import dataclass
from typing import Self

from proxy.accounting.account import CallAccount
from proxy.accounting.bets import COUNTS_AS_HIT, Stop
from proxy.accounting.unreported import Expected
from proxy.ledger.record import CallRecord, Decision, Outcome, Usage
from proxy.levers.cache_lifetime import CacheLifetime
from proxy.levers.routing import Routing
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.keepalive import MAY_RETURN, due_at, keepalive_usd, paying_lever, room_usd
from proxy.planning.loss_limit import Bet
from proxy.planning.state import Conversation, Lease, Tenant
from proxy.prompt.blocks import ONE_HOUR
from proxy.prompt.clients import Caller
from routing_rules.loader import RuleSet

TIMEOUT_SECONDS = 60

_MOST_OUTPUT_TOKENS = 1
"""A relay may round `max_tokens` up to 1, which costs nothing to speak of."""


@dataclass(frozen=True, slots=True)
class KeepaliveTarget:
    """A cached prefix to refresh, and the conversation that pays for it."""

    caller: Caller
    tenant: Tenant
    conversation: Conversation
    requested: str
    model: str
    lease: Lease
    traffic: str

    @classmethod
    def of(cls, context: RequestContext, model: str) -> Self:
        owner = (context.caller, context.tenant, context.conversation, context.requested)
        return cls(*owner, model, context.conversation.leases[model], context.traffic)

    @property
    def due(self) -> float | None:
        """None once the conversation has moved on, or no more keep-alives are planned."""
        is_current = self.conversation.leases.get(self.model) is self.lease
        return due_at(self.lease) if is_current and self.lease.planned else None


class KeepaliveAccount(CallAccount):
    """The account of one keep-alive, whose cost is a loss for the levers that caused it."""

    def __init__(self, target: KeepaliveTarget, ruleset: RuleSet, now: float) -> None:
        super().__init__(target.caller, ruleset, target.model, now)
        self.target = target
        conversation, lease, record = target.conversation, target.lease, self.record
        is_current = ruleset.catalogue.get(conversation.model) is self._model
        # Without routing, the same read would go to the requested model, and none to a second one.
        self._unrouted = ruleset.catalogue.get(target.requested) if is_current else None
        self._entries = [*conversation.entries_on(target.model)]
        if self._unrouted:
            self._entries += conversation.entries_on(self._unrouted.id, "kept")
        usd = keepalive_usd(self._model, lease) if self._model else 0.0
        self._bet = Bet(target.traffic, paying_lever(is_current), usd, now + TIMEOUT_SECONDS)
        record.kind, record.conversation, record.rule = "keepalive", conversation.id, "keepalive"
        record.requested_model, record.workload = target.requested, conversation.workload
        record.stand_in = "" if record.project else conversation.history.stand_in
        if conversation.arm and ruleset.rules.holdout:
            record.arm, record.session = conversation.arm, conversation.history.session
        record.task_class = conversation.task.task_class or ""
        record.predicted_cache_read = lease.tokens
        reason = "the conversation is paused" if is_current else MAY_RETURN
        record.decisions = (Decision("keepalive", f"number {lease.sent + 1}", reason),)

    def expected(self, body_bytes: int) -> Expected:
        """As a miss, since only usage could show that the entry was still there."""
        lease = self.target.lease
        hourly = lease.tokens if lease.ttl == ONE_HOUR else 0
        return Expected(Usage(lease.uncached_tokens, 0, lease.tokens - hourly, hourly), 0)

    @property
    def is_within_limit(self) -> bool:
        target, bet, model = self.target, self._bet, self._model
        tenant, lease, own = target.tenant, target.lease, target.conversation.way_back
        prompt_usd = lease.tokens * model.prices_at(lease.tokens).cache_write_5m if model else 0.0
        position = tenant.loss_limit.position(
            bet.traffic, bet.lever, self.record.at, prompt_usd=prompt_usd, own=own
        )
        return bet.usd <= room_usd(position, tenant, lease)

    def on_attempt(self) -> None:
        updates.note_keepalive_sent(self.target.lease, self.record.at)
        updates.place_bets(self.target.tenant, [self._bet], self.record.at)

    def on_completion(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = super().on_completion(outcome, status, now)
        target, cost = self.target, record.actual_usd
        updates.note_keepalive_cost(target.lease, cost)
        updates.withdraw_bets(target.tenant, [self._bet], now)
        self._check_reply(now)
        if record.usage.prompt:
            updates.renew_entries(self._entries, record.at)

        unrouted = self.receipt.usd(self._catalogue, self._unrouted) if self._unrouted else 0.0
        parts = {CacheLifetime.name: -unrouted, Routing.name: unrouted - cost}
        record.baseline_usd = 0.0
        record.savings = {lever: usd for lever, usd in parts.items() if usd}
        counted = dict(record.savings)
        counted[self._bet.lever] = counted.get(self._bet.lever, 0.0) - record.unreported_usd
        updates.note_savings(target.tenant, target.traffic, counted)
        return record

    def _check_reply(self, now: float) -> None:
        """A keep-alive reads its entry and says nothing. Anything else stops those to come."""
        tenant, model, lease = self.target.tenant, self.target.model, self.target.lease
        usage = self.record.usage
        has_read = usage.cache_read >= lease.tokens * COUNTS_AS_HIT
        has_answered = usage.output > _MOST_OUTPUT_TOKENS
        if has_read and not has_answered:
            if self.record.at > lease.used_at + lease.ttl:
                updates.note_feature_worked(tenant, "keepalive", model)
            return
        fault = "was answered with output" if has_answered else "did not read the entry"
        updates.stop_keepalives(lease)
        self.record.decisions += (Decision("keepalive", "stop", f"this one {fault}"),)
        is_billed = usage.prompt or usage.output
        if is_billed and updates.note_feature_failed(tenant, "keepalive", model, now, has_answered):
            self.record.upstream_fault = f"a keep-alive on {model} {fault}"
            self.stops.append(Stop(CacheLifetime.name, "upstream", self.record.upstream_fault))
