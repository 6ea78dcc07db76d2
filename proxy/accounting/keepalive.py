"""The account of a keep-alive: all cost, and no baseline."""

from dataclasses import dataclass

from proxy.accounting.account import CallAccount
from proxy.ledger.record import CallRecord, Decision, Lever, Outcome
from proxy.planning.keepalive import due_at, keepalive_usd
from proxy.planning.state import Conversation, Entry, Lease, Tenant
from proxy.prompt.clients import Caller
from routing_rules.loader import RuleSet

_COUNTS_AS_HIT = 0.9
_GUARD_WEIGHT = 0.2
"""A pause takes several keep-alives, and only its end shows whether they paid."""


@dataclass(frozen=True, slots=True)
class KeepaliveTarget:
    """A lease, and whose it is."""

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
    def __init__(self, target: KeepaliveTarget, ruleset: RuleSet, now: float) -> None:
        super().__init__(target.caller, ruleset, target.model, now)
        self._target = target
        self._requested = ruleset.catalogue.get(target.requested)
        conversation, lease = target.conversation, target.lease
        current = ruleset.catalogue.get(conversation.model)
        self._is_detour = current is not self._model
        self._entries: list[Entry] = list(conversation.footprints["actual"][target.model])
        if not self._is_detour and self._requested:
            self._entries += conversation.footprints["kept"].get(self._requested.id, [])
        lease.planned, lease.sent, lease.renewed_at = lease.planned - 1, lease.sent + 1, now
        self._expected_usd = keepalive_usd(self._model, lease) if self._model else 0.0
        if lease.is_clients_hour:
            # Counted now, or all that fall due together would pass the limit.
            target.tenant.hourly_upkeep.spent_usd += self._expected_usd
        record = self.record
        record.kind, record.conversation, record.rule = "keepalive", conversation.id, "keepalive"
        record.requested_model = target.requested
        if conversation.arm and ruleset.rules.holdout:
            record.arm, record.session = conversation.arm, conversation.trail.session
        record.task_class = conversation.task.task_class or ""
        record.predicted_cache_read = lease.tokens
        reason = "keeps the way back open" if self._is_detour else "the conversation is paused"
        record.decisions = (Decision("keepalive", f"number {lease.sent}", reason),)

    def close(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = super().close(outcome, status, now)
        target, cost = self._target, record.actual_usd
        target.lease.spent_usd += cost
        if target.lease.is_clients_hour:
            target.tenant.hourly_upkeep.spent_usd += cost - self._expected_usd
        if record.usage.cache_read < target.lease.tokens * _COUNTS_AS_HIT:
            target.lease.planned = 0
            record.decisions += (Decision("keepalive", "stop", "this one did not read the entry"),)
        if record.usage.prompt:
            for entry in self._entries:
                if entry.expires > record.at:
                    entry.expires = max(entry.expires, record.at + entry.ttl)

        # Without routing, the same read would have gone to the requested model, and no detour's.
        unrouted = 0.0
        if not self._is_detour and self._requested:
            unrouted = self.receipt.usd(self._catalogue, self._requested)
        parts: dict[Lever, float] = {"cache_lifetime": -unrouted, "routing": unrouted - cost}
        record.baseline_usd = 0.0
        record.savings = {lever: usd for lever, usd in parts.items() if usd}
        for lever, usd in record.savings.items():
            if target.tenant.guard.measured(lever, target.requested, usd, _GUARD_WEIGHT, now):
                self.rested.append(lever)
        return record
