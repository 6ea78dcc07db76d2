"""The account of a keep-alive: all cost, and no baseline."""

from dataclasses import dataclass

from proxy.accounting.account import CallAccount
from proxy.accounting.unreported import Expected
from proxy.ledger.record import CallRecord, Decision, Outcome, Usage
from proxy.levers.cache_lifetime import CacheLifetime
from proxy.levers.routing import Routing
from proxy.planning import updates
from proxy.planning.keepalive import MAY_RETURN, due_at, keepalive_usd
from proxy.planning.state import Conversation, Lease, Tenant
from proxy.prompt.blocks import ONE_HOUR
from proxy.prompt.clients import Caller
from routing_rules.loader import RuleSet

_COUNTS_AS_HIT = 0.9
_BREAKER_WEIGHT = 0.2
"""A pause takes several keep-alives, and only its end shows whether they paid."""


@dataclass(frozen=True, slots=True)
class KeepaliveTarget:
    """A cached prefix to refresh, and the conversation that pays for it."""

    caller: Caller
    tenant: Tenant
    conversation: Conversation
    requested: str
    model: str
    lease: Lease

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
        self._expected_usd = keepalive_usd(self._model, lease) if self._model else 0.0
        record.kind, record.conversation, record.rule = "keepalive", conversation.id, "keepalive"
        record.requested_model, record.workload = target.requested, conversation.workload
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

    def on_attempt(self) -> None:
        target = self.target
        updates.note_keepalive_sent(target.tenant, target.lease, self._expected_usd, self.record.at)

    def on_completion(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = super().on_completion(outcome, status, now)
        target, cost = self.target, record.actual_usd
        updates.note_keepalive_cost(target.tenant, target.lease, cost, self._expected_usd)
        if record.usage.cache_read < target.lease.tokens * _COUNTS_AS_HIT:
            updates.stop_keepalives(target.lease)
            record.decisions += (Decision("keepalive", "stop", "this one did not read the entry"),)
        if record.usage.prompt:
            updates.renew_entries(self._entries, record.at)

        unrouted = self.receipt.usd(self._catalogue, self._unrouted) if self._unrouted else 0.0
        parts = {CacheLifetime.name: -unrouted, Routing.name: unrouted - cost}
        record.baseline_usd = 0.0
        record.savings = {lever: usd for lever, usd in parts.items() if usd}
        weighted = {lever: (usd, _BREAKER_WEIGHT) for lever, usd in record.savings.items()}
        self.cooldowns = updates.note_savings(target.tenant, target.requested, weighted, now)
        return record
