"""One upstream call's account, from sending it to its ledger record."""

import secrets

from msgspec.structs import replace

from proxy.accounting.baseline import Baseline
from proxy.accounting.bets import BetSettlement, Stop
from proxy.accounting.bills import estimated_as, savings_of
from proxy.accounting.context.observer import ContextObserver
from proxy.accounting.misses import OUR_BETA, find_miss
from proxy.accounting.receipt import Receipt
from proxy.accounting.rereads import reread_usd
from proxy.accounting.unreported import Expected
from proxy.delivery import Delivery
from proxy.ledger.observation import Reason
from proxy.ledger.record import CallRecord, Decision, Option, Outcome, Usage
from proxy.levers import REGISTERED
from proxy.levers.effort import LATE_BETA, LowerEffort, estimated_saving
from proxy.levers.routing import Routing
from proxy.levers.trimming import Trimming
from proxy.planning import updates
from proxy.planning.keepalive import plan_keepalives
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan
from proxy.planning.shadow import CacheForecast
from proxy.planning.traffic_stats import Wait
from proxy.prompt.clients import Caller, tool_search_is_off
from proxy.prompt.workloads import named_workload
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.vocabulary import TIERS

_MAX_MODEL_NAME = 200
_LATE_BETA_COOLDOWN_SECONDS = 90 * 86_400
_NO_ANSWER = ("", "refusal", "schema_enforcement_failed")
"""Stop reasons. A reply that was cut short has none."""
_WAITS_FOR_TOOL = ("tool_use", "pause_turn")


def new_id() -> str:
    return secrets.token_hex(8)


class CallAccount:
    """The account of a call that the gateway has not changed, and that therefore saves nothing."""

    def __init__(self, caller: Caller, ruleset: RuleSet, model: str, now: float) -> None:
        self.caller, self.ruleset = caller, ruleset
        self.receipt = Receipt()
        self.stops: list[Stop] = []
        self.advice: tuple[Reason, ...] = ()
        """Why the conversation would do better to start afresh."""
        self.is_declined = False
        """A routed model refused before any output, and the request is to be sent again."""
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
            workload=named_workload(caller),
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

    def price_as(self, model: Model | None) -> None:
        self._model = model

    def expected(self, body_bytes: int) -> Expected:
        """What to go by if upstream's usage never comes."""
        return Expected.of_unread(body_bytes)

    def on_attempt(self) -> None:
        """The call is about to be sent."""

    def on_response_start(self, now: float) -> None:
        """The reply has begun, and `receipt` has its opening usage."""

    def on_completion(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = self.record
        record.outcome, record.status = outcome, status
        record.duration_seconds = now - record.at
        record.usage = self.receipt.usage
        record.priced = self._model is not None or record.usage == Usage()
        if self._model:
            record.actual_usd = record.baseline_usd = self.receipt.usd(self._catalogue, self._model)
            if record.actual_usd:
                record.priced_as = estimated_as(self.receipt.bill, self._catalogue, self._model)
        if record.priced_as or not record.priced:
            record.bill = self.receipt.bill
        return record


class PlannedAccount(CallAccount):
    """The account of a planned call. It hands what each phase shows to `updates`."""

    def __init__(self, plan: Plan, observer: ContextObserver | None = None) -> None:
        context, conversation = plan.context, plan.context.conversation
        super().__init__(context.caller, context.ruleset, plan.variant.model, context.now)
        self.plan = plan
        self.receipt.wants_first_call = context.prompt.is_opening
        self._observer = observer
        self.advice = observer.advice if observer else ()
        self._requested = context.known(context.requested)
        self.changes_choices = plan.demand.choices not in (None, context.choices)
        self._has_started = False
        self._without: dict[str, Usage] | None = None
        self.record = replace(
            self.record,
            conversation=conversation.id,
            stand_in="" if context.caller.project else conversation.history.stand_in,
            workload=context.workload,
            role=context.purpose.role,
            arm=conversation.arm if context.rules.holdout else "",
            session=conversation.history.session if conversation.arm else "",
            trims=tuple(event for change in plan.changes for event in change.trims),
            tool_search_off=tool_search_is_off(context.caller, context.prompt),
            task_class=plan.demand.task.task_class or "",
            rule=plan.route.rule,
            requested_model=context.prompt.model[:_MAX_MODEL_NAME],
            escalation=plan.route.escalation,
            effort=plan.lowered_effort or "",
            dropped_thinking=plan.needs_drop_block and plan.drops_thinking,
            decisions=tuple(plan.decisions),
            limited=tuple(change.lever for change in plan.changes if change.is_limited),
            added_seconds=context.now - context.arrived,
        )
        self._bets = BetSettlement(plan, self.record, self.stops)

    def expected(self, body_bytes: int) -> Expected:
        return Expected.of_plan(self.plan)

    def on_attempt(self) -> None:
        updates.note_attempt(self.plan)

    def on_response_start(self, now: float) -> None:
        plan, context, opening = self.plan, self.plan.context, self.receipt.opening or Usage()
        self._has_started, self.record.correction = True, plan.demand.correction
        if model := context.known(plan.variant.model):
            # A fallback has another cache than the one that the plan and the baseline describe.
            if self._requested and opening.prompt and self._went_as_planned:
                self._compare(model, self._requested, opening, now)
            updates.renew_lease(context, model, None if self._without is None else opening)
        updates.note_response_start(plan, opening)
        if self._observer and opening.prompt:
            seen = self._observer.observe(opening, self._model, self.record.tokens_trimmed)
            self.record.context, self.advice = seen, seen.advice
            updates.note_history(context.conversation, self._observer.history)

    def on_completion(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record, context = super().on_completion(outcome, status, now), self.plan.context
        if self.is_declined:
            record.baseline_usd, record.savings = 0.0, {Routing.name: -record.actual_usd}
            self._bets.count_savings(now, is_declined=True)
        if not self._has_started:
            self._bets.report_stops(now)
            return record
        if self._observer and record.context:
            self._observer.note_calls(self.receipt.client_calls, self.receipt.server_calls)
        if (level := self.plan.lowered_effort) and self._model:
            output_usd = record.usage.output * self._model.prices_at(record.usage.prompt).output
            asked = context.effort_on(self._model)
            record.effort_estimate_usd = estimated_saving(output_usd, level, asked)
        wait: Wait = "tool" if self.receipt.stop_reason in _WAITS_FOR_TOOL else "turn"
        if self._without is not None and self._requested and self._model:
            self._split_savings(self._without, self._requested)
            self._bets.count_savings(now)
            self._bets.count_way_back(self._without, wait, now)
            schedule = plan_keepalives(self.plan, self._model, wait, self._why_spent())
            updates.note_keepalive_counts(context.conversation, schedule.counts)
            record.decisions += tuple(schedule.decisions)
            record.limited = tuple(dict.fromkeys([*record.limited, *schedule.limited]))
        self._bets.report_stops(now)
        if context.prompt.thread or context.conversation.thread:
            calls = dict(zip(self.receipt.call_ids, self.receipt.client_calls, strict=True))
            saved = record.tokens_saved or context.thread.tokens_saved
            updates.note_thread(context, calls, saved)
        updates.note_completion(self.plan, wait, record.usage.output, self.receipt.thinking_tokens)
        return record

    def _compare(self, model: Model, requested: Model, opening: Usage, now: float) -> None:
        """Call it before the conversation's state moves on to this request."""
        plan, context, record = self.plan, self.plan.context, self.record
        if not context.prompt.thread:
            record.predicted_cache_read = plan.usage.cache_read
        record.miss = find_miss(plan, model, opening)
        if record.miss and record.miss.where == OUR_BETA:
            # The client would have read its cache, so this miss is not in the baseline.
            plan = plan._replace(forecast=CacheForecast(model.id, plan.forecast.markers))
            updates.start_cooldown(context.tenant, LATE_BETA, now + _LATE_BETA_COOLDOWN_SECONDS)
        self._bets.check_cache(model, opening, now)
        baseline = Baseline(plan, REGISTERED, model, requested, opening)
        sizes, self._without = baseline.sizes, baseline.without
        record.tokens_saved, record.tokens_trimmed = dict(sizes.saved_by_format), sizes.trimmed
        for form, tokens in context.thread.tokens_saved.items():
            record.tokens_saved[form] = record.tokens_saved.get(form, 0) + tokens
        if sizes.trimmed:
            record.reread_usd = reread_usd(plan, requested)
        lease = context.conversation.leases.get(model.id)
        if lease and lease.sent and context.now > lease.used_at + lease.ttl:
            prices = model.prices_at(opening.prompt)
            spared = write_price(prices, lease.ttl) - prices.cache_read
            record.keepalive_return_usd = min(opening.cache_read, lease.tokens) * spared
        updates.note_cache_use(context, baseline.cache_uses(), sizes.trim_scale, now)

    def _split_savings(self, without: dict[str, Usage], requested: Model) -> None:
        record, bill = self.record, self.receipt.bill
        record.savings = savings_of(bill, without, self._catalogue, requested, record.actual_usd)
        if record.bill and requested.priced_as:
            record.bill = replace(bill, without=without)
        if record.miss and record.miss.where == OUR_BETA and not self.plan.is_routed:
            record.savings[LowerEffort.name] = record.savings.pop(Routing.name, 0.0)
        if record.reread_usd:
            record.savings[Trimming.name] -= record.reread_usd
        record.baseline_usd = record.actual_usd + sum(record.savings.values())
        if self.plan.is_routed and record.savings.get(Routing.name, 0.0) > 0 and self._did_no_work:
            loss = min(record.baseline_usd - record.actual_usd, 0.0)
            record.baseline_usd = record.actual_usd + loss
            record.savings = {Routing.name: loss} if loss else {}

    @property
    def _did_no_work(self) -> bool:
        """Whether the model left the request unanswered, so that it has to be paid for again."""
        return self.receipt.stop_reason in _NO_ANSWER or self.receipt.has_fallen_back

    def _why_spent(self) -> str | None:
        """Why no later request will start with this prompt, if the reply shows that."""
        if self.receipt.has_compacted:
            return "the server has compacted this prompt"
        return "the model refused this prompt" if self.receipt.stop_reason == "refusal" else None


def _tier_of(model: Model | None, ruleset: RuleSet) -> str:
    if model is None:
        return ""
    if model.rank is not None:
        return TIERS[min(model.rank, len(TIERS) - 1)]
    return next((tier for tier, name in ruleset.rules.tiers.items() if name == model.id), "")
