"""One upstream call's account, from sending it to its ledger record."""

import secrets

from msgspec.structs import replace

from proxy.accounting.baseline import Comparison, compare
from proxy.accounting.context.observer import ContextObserver
from proxy.accounting.misses import find_miss
from proxy.accounting.receipt import Receipt
from proxy.accounting.rereads import reread_usd
from proxy.delivery import Delivery
from proxy.ledger.observation import Reason
from proxy.ledger.record import LEVERS, CallRecord, Decision, Lever, Option, Outcome, Usage
from proxy.planning.keepalive import plan_keepalives
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan
from proxy.planning.state import Lease
from proxy.planning.traffic_stats import Wait
from proxy.planning.updates import note_reply_begun, note_reply_ended, note_sending
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.clients import Caller, tool_search_is_off
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.vocabulary import TIERS

_MAX_MODEL_NAME = 200
_WAITS_FOR_TOOL = ("tool_use", "pause_turn")
_QUIET_REQUEST_WEIGHT = 0.1
"""A longer lifetime is paid for on every request and pays back only at a pause."""


def new_id() -> str:
    return secrets.token_hex(8)


class CallAccount:
    """For a request that passes through unread, which therefore saves nothing."""

    def __init__(self, caller: Caller, ruleset: RuleSet, model: str, now: float) -> None:
        self.receipt = Receipt()
        self.rested: list[Lever] = []
        """Levers that this call's loss has put to rest."""
        self.advice: tuple[Reason, ...] = ()
        """Why the conversation would do better to start afresh."""
        self._went_as_planned = True
        self._catalogue = ruleset.catalogue
        self._model = ruleset.catalogue.get(model)
        model = model[:_MAX_MODEL_NAME]
        self.record = CallRecord(
            id=new_id(),
            at=now,
            tenant=caller.tenant,
            conversation=new_id(),
            client=caller.client,
            project=caller.project,
            key=caller.key,
            team=caller.team,
            subscription=caller.subscription,
            rules_revision=ruleset.revision,
            rule="unread",
            requested_model=model,
            model=model,
            tier=_tier_of(self._model, ruleset),
        )

    def served_by(self, delivery: Delivery) -> None:
        """A call is booked at the prices of the upstream that really answered it."""
        record, upstream = self.record, delivery.upstream
        self._went_as_planned = not delivery.is_fallback and delivery.model is not None
        is_known = self._model is not None and self._model.id in self._catalogue.ids
        if not (self._went_as_planned and is_known):
            self._model = delivery.model
        if delivery.is_fallback:
            record.model = upstream.id[:_MAX_MODEL_NAME]
        record.subscription &= upstream.provider == DEFAULT_PROVIDER
        failed = (Option(f.upstream.id[:_MAX_MODEL_NAME], note=f.reason) for f in delivery.failures)
        reason = "a fallback" if delivery.is_fallback else "the model's first upstream"
        record.decisions += (Decision("upstream", upstream.provider, reason, tuple(failed)),)

    def begin(self, now: float) -> None:
        """The reply has begun, and `receipt` has its opening usage."""

    def close(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = self.record
        record.outcome, record.status = outcome, status
        record.duration_seconds = now - record.at
        record.usage = self.receipt.usage
        record.priced = self._model is not None or record.usage == Usage()
        if self._model:
            record.actual_usd = record.baseline_usd = self.receipt.usd(self._catalogue, self._model)
        return record


class PlannedAccount(CallAccount):
    def __init__(self, plan: Plan, sighting: ContextObserver | None = None) -> None:
        context = plan.context
        super().__init__(context.caller, context.ruleset, plan.route.model, context.now)
        self.plan = plan
        self.receipt.wants_first_call = context.prompt.is_opening
        self._sighting = sighting
        self.advice = sighting.advice if sighting else ()
        self._requested = context.known(context.requested)
        self._comparison: Comparison | None = None
        self._is_first = context.conversation.outline is None
        self._after_pause = context.arrived - context.conversation.last_at > FIVE_MINUTES
        self._ended_lease = note_sending(plan)
        self.record = replace(
            self.record,
            conversation=context.conversation.id,
            role=context.purpose.role,
            arm=context.conversation.arm if context.rules.holdout else "",
            session=context.conversation.trail.session if context.conversation.arm else "",
            trims=plan.trimming.events if plan.trimming else (),
            tool_search_off=tool_search_is_off(context.caller, context.prompt),
            task_class=plan.demand.task.task_class or "",
            rule=plan.route.rule,
            requested_model=context.prompt.model[:_MAX_MODEL_NAME],
            escalation=plan.route.escalation,
            decisions=tuple(plan.decisions),
            added_seconds=context.now - context.arrived,
        )

    def begin(self, now: float) -> None:
        plan, opening = self.plan, self.receipt.opening or Usage()
        model = plan.context.known(plan.route.model)
        # A fallback has another cache than the one that the plan and the baseline describe.
        if model and self._requested and opening.prompt and self._went_as_planned:
            if not plan.context.prompt.thread:
                self.record.predicted_cache_read = plan.cache.usage.cache_read
            self.record.miss = find_miss(plan, model, opening)
            self._comparison = compare(plan, model, self._requested, opening, now)
            self.record.tokens_saved = self._comparison.tokens_saved
            self.record.tokens_trimmed = self._comparison.tokens_trimmed
            self._renew_lease(model, opening)
        note_reply_begun(plan, opening)
        if self._sighting and opening.prompt:
            seen = self._sighting.settle(opening, self._model, self.record.tokens_trimmed)
            self.record.context, self.advice = seen, seen.advice

    def close(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = super().close(outcome, status, now)
        if self.receipt.opening is None:
            return record
        wait: Wait = "tool" if self.receipt.stop_reason in _WAITS_FOR_TOOL else "turn"
        if self._comparison and self._requested and self._model:
            self._split_savings(self._comparison, self._requested)
            self._tally(now)
            record.decisions += tuple(plan_keepalives(self.plan.context, self._model, wait))
        note_reply_ended(self.plan, wait, record.usage.output, self.receipt.thinking_tokens)
        return record

    def _split_savings(self, comparison: Comparison, requested: Model) -> None:
        record = self.record
        usd = record.actual_usd
        for lever in reversed(LEVERS):
            if lever in comparison.without:
                before = self.receipt.usd(self._catalogue, requested, comparison.without[lever])
                record.savings[lever], usd = before - usd, before
        if record.tokens_trimmed:
            record.reread_usd = reread_usd(self.plan, requested)
            record.savings["trimming"] -= record.reread_usd
        record.baseline_usd = usd - record.reread_usd

    def _renew_lease(self, model: Model, opening: Usage) -> None:
        context, ended = self.plan.context, self._ended_lease
        if ended and ended.sent and context.now > ended.used_at + ended.ttl:
            prices = model.prices_at(opening.prompt)
            spared = write_price(prices, ended.ttl) - prices.cache_read
            self.record.keepalive_return_usd = min(opening.cache_read, ended.tokens) * spared
        entries = context.conversation.footprints.get("actual", {}).get(model.id)
        cached = opening.cache_read + opening.cache_write
        if model.keepalive and entries and cached and not context.conversation.is_unstable:
            context.conversation.leases[model.id] = Lease(
                cached,
                opening.input,
                entries[-1].ttl,
                context.now,
                context.now,
                is_clients_hour=context.prompt.caches_for_an_hour,
            )

    def _tally(self, now: float) -> None:
        context, savings = self.plan.context, self.record.savings
        if context.prompt.caches_for_an_hour:
            context.tenant.hourly_upkeep.baseline_usd += self.record.baseline_usd
            context.tenant.hourly_upkeep.spared_usd += self.record.keepalive_return_usd
        for lever, usd in savings.items():
            weight = 1.0
            if lever == "cache_markers":
                usd += savings.get("cache_lifetime", 0.0)  # There is no lifetime without markers.
            if lever == "cache_lifetime" and not self._after_pause:
                weight = _QUIET_REQUEST_WEIGHT
            counts = usd > 0 or (usd < 0 and not self._is_first)
            guard = context.tenant.guard
            if counts and guard.measured(lever, context.requested, usd, weight, now):
                self.rested.append(lever)


def _tier_of(model: Model | None, ruleset: RuleSet) -> str:
    if model is None:
        return ""
    if model.rank is not None:
        return TIERS[min(model.rank, len(TIERS) - 1)]
    return next((tier for tier, name in ruleset.rules.tiers.items() if name == model.id), "")
