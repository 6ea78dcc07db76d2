"""Each request's way through the limits: reserving the most it may cost, waiting, and paying."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from lru import LRU

from proxy.accounting.account import new_id
from proxy.accounting.keepalive import KeepaliveTarget
from proxy.accounting.unreported import SIZE_MARGIN, Expected, top_tier
from proxy.gateway.admission import Admission, NotAdmittedError, Reservation, thread_not_found
from proxy.http import Clock, Response
from proxy.ledger.record import Approval, CallRecord, Decision, Usage
from proxy.planning.context import Ceiling, RequestContext
from proxy.planning.prices import usage_usd
from proxy.prompt.clients import Caller
from proxy.prompt.prompt import Prompt
from proxy.prompt.spans import model_named_in
from proxy.reporting.metrics.calls import Metrics
from proxy.reporting.metrics.limits import TOP_SUBJECTS, BudgetSpend
from proxy.server.budgets import claims
from proxy.server.budgets.counter import MeterCounter
from proxy.server.budgets.verdict import LimitVerdict, describe, refusal
from proxy.storage import meters, pauses
from proxy.storage.base import StorageError
from proxy.storage.database import Database, Sql
from proxy.storage.pauses import Pause
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.vocabulary import AUTO, TIERS

log = logging.getLogger(__name__)

_PUBLISH_SECONDS = 5

ROOM_WAIT_SECONDS = 60.0
"""How long a request waits for those in flight to give back what they reserved and did not use."""

_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.02, 1.0


class BudgetEnforcer(Admission):
    def __init__(
        self,
        database: Database,
        rules: Callable[[], RuleSet],
        keys_rules: Callable[[], Iterable[RuleSet]],
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._database = database
        self._rules = rules
        self._keys_rules = keys_rules
        self._clock = clock
        self._metrics = metrics.limits
        self._counter = MeterCounter(database, clock, metrics.storage_failed)
        self._logged: LRU[object, bool] = LRU(10_000)

    def reservation(self, caller: Caller) -> Reservation:
        ruleset = self._rules()
        limits = claims.Limits.covering(caller, ruleset.rules)
        if not any(limits):
            return Reservation()
        ruleset = caller.own_rules() if caller.own_rules else ruleset
        return BudgetReservation(
            caller, limits, ruleset, self._counter, self._clock, self._announce
        )

    async def run(self) -> None:
        for second in count():
            await self._counter.tend()
            if second % _PUBLISH_SECONDS == 0:
                await self.publish()
            await asyncio.sleep(1)

    async def publish(self) -> None:
        """Sets the gauges from the database, so every node shows the same figures."""
        everyone = [ruleset.rules for ruleset in (*self._keys_rules(), self._rules())]
        budgets = {name: budget for rules in everyone for name, budget in rules.budgets.items()}
        gates = [name for rules in everyone for name in rules.gates]
        self._metrics.declare(budgets, [n for rules in everyone for n in rules.rate_limits], gates)
        now = self._clock()

        def read(db: Sql) -> tuple[list[BudgetSpend], dict[str, int]]:
            spends = []
            for name, budget in budgets.items():
                meter = claims.budget_meter(name, budget, "", now)
                spent = meters.top_spenders(db, meter.name, meter.start, TOP_SUBJECTS, now)
                spends.append(BudgetSpend(name, budget, spent))
            waiting = pauses.count_waiting(db)
            return spends, {gate: waiting.get(gate, 0) for gate in gates}

        with suppress(StorageError):  # The last figures stand, and the counter reports the fault.
            self._metrics.show(*(await self._database.read(read) if budgets or gates else ([], {})))

    async def aclose(self) -> None:
        await self._counter.aclose()

    def _announce(self, verdict: LimitVerdict) -> None:
        for crossing in (verdict.stopped,) if verdict.stopped else verdict.crossings:
            self._metrics.acted(crossing.claim.name, crossing.action)
            self._warn_once((crossing.claim.meter, crossing.action), describe(crossing))
        if verdict.crowded:
            self._metrics.acted(verdict.crowded.claim.name, "wait")
        if verdict.throttled:
            self._metrics.acted(verdict.throttled.name, "throttle")
        for pause in verdict.paused:
            self._metrics.acted(pause.gate, "pause")
            news = f"the gate {pause.gate} paused conversation {pause.conversation}: {pause.reason}"
            self._warn_once(pause.id, f"{news}. To let it go on: tokenthrift approve {pause.id}")

    def _warn_once(self, event: object, message: str) -> None:
        if event not in self._logged:
            self._logged[event] = True
            log.warning("%s", message)


class BudgetReservation(Reservation):
    def __init__(
        self,
        caller: Caller,
        limits: claims.Limits,
        ruleset: RuleSet,
        counter: MeterCounter,
        clock: Clock,
        on_verdict: Callable[[LimitVerdict], None],
    ) -> None:
        self._id = new_id()
        self._caller = caller
        self._limits = limits
        self._ruleset = ruleset
        self._counter = counter
        self._clock = clock
        self._on_verdict = on_verdict
        self._verdict = LimitVerdict()
        self._is_open = False
        self._usd = 0.0
        self._approvals: list[str] = []

    async def admit(self, context: RequestContext) -> Ceiling | None:
        if claims.needs_history(context.prompt, self._limits.gates.values()):
            # The client then sends the whole history, in which a gate can see the calls.
            raise NotAdmittedError(thread_not_found())
        most_usd = _most_usd_for_request(context)
        await self._enter(context.conversation.id, most_usd, context.prompt)
        caps = [
            Ceiling(TIERS.index(crossing.claim.limit.cap_tier), crossing.claim.name)
            for crossing in self._verdict.crossings
            if crossing.action == "cap"
        ]
        return min(caps, default=None)

    async def admit_unread(self, body: bytes) -> None:
        if not self._is_open:
            await self._enter(self._id, _most_usd_for_unread(body, self._ruleset), None)

    async def admit_keepalive(self, target: KeepaliveTarget) -> bool:
        most_usd = _most_usd_for_keepalive(target, self._ruleset)
        return await self.admit_own_call(target.conversation.id, most_usd)

    async def admit_own_call(self, conversation: str, most_usd: float) -> bool:
        """It spends like a request, but is no step of the conversation and never waits."""
        check = self._limit_check(conversation, most_usd, None)
        verdict = await self._decide(replace(check, rates=(), blank=None))
        return verdict.admits

    async def admit_batch(self) -> None:
        await self._enter(self._id, 0.0, None)

    async def open_meters(self, conversation: str) -> None:
        await self.admit_own_call(conversation, 0.0)
        self.release()

    def charge(self, conversation: str, records: Sequence[CallRecord]) -> None:
        usd = sum(_counted_usd(record, self._ruleset) for record in records)
        self._counter.charge(self._limit_check(conversation, 0.0, None), usd)

    def annotate(self, response: Response) -> Response:
        if crossings := self._verdict.crossings:
            response.headers["x-tokenthrift-budget"] = ", ".join(
                f"{each.claim.name}={each.action};spent={each.spent_usd:.2f}" for each in crossings
            )
        return response

    def settle(self, record: CallRecord) -> None:
        self._usd += _counted_usd(record, self._ruleset)
        if record.outcome == "retried":
            return
        verdict = self._verdict
        record.decisions += tuple(
            Decision("budget", crossing.action, describe(crossing))
            for crossing in verdict.crossings
        )
        record.approvals = tuple(
            Approval(p.id, p.gate, p.reason, p.approved_by, p.approved_at or 0.0, p.note)
            for p in verdict.approved
        )
        self._approvals = [pause.id for pause in verdict.approved]
        if record.tenant != self._caller.tenant:  # The reply has shown whose token this is.
            self._caller = replace(self._caller, tenant=record.tenant)
            self._counter.recharge(self._limit_check(record.conversation, 0.0, None))
        self.release()

    def release(self) -> None:
        if self._is_open:
            self._is_open = False
            self._counter.settle(self._id, self._usd, self._approvals)

    async def _enter(self, conversation: str, most_usd: float, prompt: Prompt | None) -> None:
        loop = asyncio.get_running_loop()
        began, poll = loop.time(), _FIRST_POLL_SECONDS
        while True:
            verdict = await self._decide(self._limit_check(conversation, most_usd, prompt))
            left = began + self._wait_seconds(verdict) - loop.time()
            if left <= 0:
                break
            await asyncio.sleep(min(poll, left))
            poll = min(poll * 2, _SLOWEST_POLL_SECONDS)
        self._verdict = verdict
        self._on_verdict(verdict)
        if not verdict.admits:
            response = refusal(verdict, self._caller, self._clock(), self._counter.is_down)
            raise NotAdmittedError(response)

    async def _decide(self, check: claims.LimitCheck) -> LimitVerdict:
        self._is_open = True  # If the client leaves now, the reservation may still be made.
        verdict = await self._counter.decide(check)
        self._is_open = verdict.admits
        return verdict

    def _wait_seconds(self, verdict: LimitVerdict) -> float:
        if verdict.paused:
            return min(self._limits.gates[pause.gate].wait_seconds for pause in verdict.paused)
        return ROOM_WAIT_SECONDS if verdict.crowded else 0.0

    def _limit_check(
        self, conversation: str, most_usd: float, prompt: Prompt | None
    ) -> claims.LimitCheck:
        caller, limits, now = self._caller, self._limits, self._clock()
        subjects = claims.Subjects(caller, conversation, now)
        budgets, rates = tuple(subjects.budgets(limits)), tuple(subjects.rates(limits))
        most_usd = 0.0 if caller.subscription else most_usd
        check = claims.LimitCheck(
            self._id, now, most_usd, budgets, rates, is_exempt=caller.subscription
        )
        if not limits.gates:
            return check
        blank = Pause(
            "", subjects.conversation, conversation, "", "", caller.key, caller.project, now
        )
        tripped = (
            tuple(claims.tripped_by(prompt, caller.tenant, limits.gates, blank)) if prompt else ()
        )
        gates = tuple(subjects.gates(limits))
        return replace(check, gates=gates, blank=blank, tripped=tripped)


def _most_usd_for_request(context: RequestContext) -> float:
    """On the requested model, since a routed request can fall back to it."""
    prompt, ruleset = context.prompt, context.ruleset
    names = [context.requested]
    if prompt.model.lower() == AUTO:
        names += ruleset.rules.tiers.values()
    tokens = round(context.prompt_tokens * SIZE_MARGIN)
    if prompt.thread == "continue" and context.conversation.last_prompt:
        tokens += context.conversation.last_prompt.billed_tokens
    asked = prompt.setting("max_tokens")
    costs = []
    for model in (_priced(name, ruleset) for name in names):
        output = min(asked, model.max_output) if isinstance(asked, int) else model.max_output
        factor = model.fast_multiplier if prompt.setting("speed") == "fast" else 1.0
        costs.append(factor * _uncached_usd(model, tokens, max(output, 0)))
    return max(costs) * ruleset.catalogue.geo_multiplier(str(prompt.setting("inference_geo")))


def _most_usd_for_unread(body: bytes, ruleset: RuleSet) -> float:
    model = _priced(model_named_in(body), ruleset)
    return _uncached_usd(model, Expected.of_unread(len(body)).prompt.prompt, model.max_output)


def _most_usd_for_keepalive(target: KeepaliveTarget, ruleset: RuleSet) -> float:
    tokens = target.lease.tokens + target.lease.uncached_tokens
    return _uncached_usd(_priced(target.model, ruleset), tokens, 0)


def _counted_usd(record: CallRecord, ruleset: RuleSet) -> float:
    if record.subscription:
        return 0.0
    usd = record.actual_usd if record.priced else usage_usd(top_tier(ruleset), record.usage)
    return usd + record.unreported_usd


def _uncached_usd(model: Model, prompt_tokens: int, output_tokens: int) -> float:
    return max(
        usage_usd(model, Usage(cache_write_1h=prompt_tokens, output=output_tokens)),
        usage_usd(model, Usage(input=prompt_tokens, output=output_tokens)),
    )


def _priced(name: str, ruleset: RuleSet) -> Model:
    return ruleset.catalogue.get(name) or top_tier(ruleset)
