"""Gives a reservation to each request that a limit covers, and reports what the limits did."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count

from lru import LRU

from proxy.gateway.admission import Admission, Reservation
from proxy.http import Clock
from proxy.prompt.clients import Caller
from proxy.reporting.metrics.calls import Metrics
from proxy.reporting.metrics.limits import TOP_SUBJECTS, BudgetSpend
from proxy.server.budgets.claims import Limits, budget_meter
from proxy.server.budgets.counter import Counter
from proxy.server.budgets.reservation import BudgetReservation
from proxy.server.budgets.verdict import Verdict, describe
from proxy.storage import meters, pauses
from proxy.storage.base import StorageError
from proxy.storage.database import Database, Sql
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_PUBLISH_SECONDS = 5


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
        self._counter = Counter(database, clock, metrics.storage_failed)
        self._logged: LRU[object, bool] = LRU(10_000)

    def reservation(self, caller: Caller) -> Reservation:
        ruleset = self._rules()
        limits = Limits.covering(caller, ruleset.rules)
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
                meter = budget_meter(name, budget, "", now)
                spent = meters.top_spenders(db, meter.name, meter.start, TOP_SUBJECTS)
                spends.append(BudgetSpend(name, budget, spent))
            waiting = pauses.count_waiting(db)
            return spends, {gate: waiting.get(gate, 0) for gate in gates}

        with suppress(StorageError):  # The last figures stand, and the counter reports the fault.
            self._metrics.show(*(await self._database.read(read) if budgets or gates else ([], {})))

    async def aclose(self) -> None:
        await self._counter.aclose()

    def _announce(self, verdict: Verdict) -> None:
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
