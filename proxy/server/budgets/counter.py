"""Reading and updating the meters: in the database, or in memory while it cannot be written."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from lru import LRU

from proxy.http import Clock
from proxy.ledger.period import HOUR
from proxy.server.budgets.claims import CONVERSATION_MEMORY, Claim, LimitCheck, tripped_by_spend
from proxy.server.budgets.verdict import LimitVerdict, Readings, judge
from proxy.storage import meters, pauses
from proxy.storage.base import StorageError
from proxy.storage.database import Database, Sql
from proxy.storage.meters import Meter, MeterIncrement
from proxy.storage.pauses import Pause
from routing_rules.budgets import Budget

log = logging.getLogger(__name__)

HOLD_SECONDS = 60
"""A reservation lapses this long after its process last renewed it, and then counts as spent."""
MAX_UNWRITTEN = 100_000

_T = TypeVar("_T")


class _Settlement(NamedTuple):
    number: int
    reservation: str
    charges: list[MeterIncrement]
    approvals: Sequence[str]


class MeterCounter:
    """Admits requests against the meters, and records what each then cost."""

    def __init__(self, database: Database, clock: Clock, on_failure: Callable[[], None]) -> None:
        self.is_down = False
        self._database = database
        self._clock = clock
        self._on_failure = on_failure
        self._id = secrets.token_hex(8)
        self._in_flight: dict[str, LimitCheck] = {}
        self._unwritten: deque[_Settlement] = deque(maxlen=MAX_UNWRITTEN)
        self._settled = 0
        self._flushing: asyncio.Task[None] | None = None
        self._renewed_at = clock()
        self._sweep_at: float | None = None
        self._last_used: LRU[Meter, float] = LRU(50_000)
        self._last_pauses: LRU[str, list[Pause]] = LRU(10_000)

    async def decide(self, check: LimitCheck) -> LimitVerdict:
        """Admits or refuses a request. If admitted, it has a reservation until `settle`."""
        readings, was_up = None, not self.is_down
        if was_up:
            readings = await self._write(partial(_read_and_reserve, check))
        if readings:
            self._remember(check, readings)
        verdict = judge(check, readings or self._readings_from_memory(check))
        if verdict.admits:
            self._in_flight[check.reservation] = check
            self._note([claim.charge(1) for claim in check.rates])
        elif was_up and not readings:
            # The write may have happened, and its reservation would come to count as spent.
            self.settle(check.reservation, 0.0, ())
        return verdict

    def recharge(self, check: LimitCheck) -> None:
        """Names other meters for a reservation's cost than those that it was admitted on."""
        if check.reservation in self._in_flight:
            self._in_flight[check.reservation] = check

    def charge(self, check: LimitCheck, usd: float) -> None:
        """Counts a cost for which nothing was reserved."""
        self._in_flight[check.reservation] = check
        self.settle(check.reservation, usd, ())

    def settle(self, reservation: str, usd: float, approvals: Sequence[str]) -> None:
        """Swaps a reservation for the real cost, in one write, so that neither is ever missing."""
        check = self._in_flight.pop(reservation, None)
        charges = check.charges(usd) if check and usd else []
        self._note(charges)
        self._settled += 1
        self._unwritten.append(_Settlement(self._settled, reservation, charges, approvals))
        if not self.is_down and (self._flushing is None or self._flushing.done()):
            self._flushing = asyncio.create_task(self._flush())

    async def tend(self) -> None:
        """Renews reservations, retries writes and expires meters. Call it every second."""
        now = self._clock()
        if self.is_down or (self._in_flight and now - self._renewed_at > HOLD_SECONDS / 3):
            self._renewed_at = now
            await self._write(self._renew)
            await self._flush()
        if self._sweep_at is not None and now >= self._sweep_at:
            self._sweep_at = None
            await self._write(partial(_sweep, now))

    async def aclose(self) -> None:
        if self._flushing:
            await self._flushing
        if self._unwritten and await self._write(lambda db: True) is None:
            log.error("%d requests are missing from their budgets", len(self._unwritten))

    async def _flush(self) -> None:
        while self._unwritten and not self.is_down:
            await self._write(lambda db: None)

    def _renew(self, db: Sql) -> None:
        # Read inside the transaction, so that what has been settled is not reserved again.
        for check in list(self._in_flight.values()):
            _reserve(db, check, self._clock())

    async def _write(self, work: Callable[[Sql], _T]) -> _T | None:
        """Writes pending settlements, then runs `work`. Returns None if that failed."""
        settlements, now = list(self._unwritten), self._clock()

        def both(db: Sql) -> _T:
            if settlements:
                # A write that was never answered may have happened, and must not count twice.
                done = meters.advance(db, self._id, settlements[-1].number, now)
                _apply(db, [each for each in settlements if each.number > done])
            return work(db)

        try:
            result = await self._database.write(both)
        except StorageError as error:
            if not self.is_down:
                log.error("budgets go by this process's own count for now: %s", error)
                self._on_failure()
            self.is_down = True
            return None
        if self.is_down:
            log.info("budgets are counted in the database again")
        self.is_down = False
        written = settlements[-1].number if settlements else 0
        while self._unwritten and self._unwritten[0].number <= written:
            self._unwritten.popleft()
        return result

    def _note(self, charges: list[MeterIncrement]) -> None:
        for meter, amount, _ in charges:
            self._last_used[meter] = self._last_used.get(meter, 0.0) + amount

    def _remember(self, check: LimitCheck, readings: Readings) -> None:
        for meter, used in readings.used.items():
            # A meter only rises, and what was settled during the read is already noted.
            self._last_used[meter] = max(used, self._last_used.get(meter, 0.0))
        if check.blank:
            self._last_pauses[check.blank.subject] = readings.pauses
        self._sweep_at = self._sweep_at or check.now + HOUR

    def _readings_from_memory(self, check: LimitCheck) -> Readings:
        used = {meter: self._last_used.get(meter, 0.0) for meter in check.meters}
        held = dict.fromkeys(check.reserved, 0.0)
        for other in self._in_flight.values():
            for meter in held.keys() & other.reserved:
                held[meter] += other.most_usd
        known = self._last_pauses.get(check.blank.subject, []) if check.blank else []
        tripped = (*check.tripped, *tripped_by_spend(check, used))
        return Readings(used, held, list({p.id: p for p in (*tripped, *known)}.values()))


def _read_and_reserve(check: LimitCheck, db: Sql) -> Readings:
    """Reads, judges and reserves in one serial write, which is what keeps nodes in step."""
    used = {claim.meter: _spent(db, claim) for claim in check.budgets}
    used |= {m: meters.read_used(db, m) or 0.0 for m in check.meters if m not in used}
    for charge in check.charges(0.0):
        used[charge.meter] += meters.read_lapsed(db, charge.meter, check.now)
    held = {meter: meters.read_held(db, meter, check.now) for meter in check.reserved}
    known: list[Pause] = []
    if check.blank:
        tripped = (*check.tripped, *tripped_by_spend(check, used))
        found = pauses.find(db, check.blank.subject, [pause.id for pause in tripped])
        new = [pause for pause in tripped if pause.id not in found]
        pauses.add(db, new)
        known = [*found.values(), *new]
    readings = Readings(used, held, known)
    if judge(check, readings).admits:
        _reserve(db, check, check.now)
        meters.add(db, [claim.charge(1) for claim in check.rates])
    return readings


def _spent(db: Sql, claim: Claim[Budget]) -> float:
    """A budget's spend. One added part-way through its period starts from the ledger's sum."""
    if (used := meters.read_used(db, claim.meter)) is not None:
        return used
    budget = claim.limit
    covers_whole_subject = budget.per == "key" or budget.filters.keys() <= {budget.per}
    if budget.per == "conversation" or not covers_whole_subject:
        return 0.0
    booked = meters.booked_usd(db, claim.meter, None if budget.per == "gateway" else budget.per)
    meters.add(db, [claim.charge(booked)])
    return booked


def _reserve(db: Sql, check: LimitCheck, now: float) -> None:
    """On every meter that counts dollars, since any of them would miss a killed call."""
    charges = check.charges(0.0)
    meters.add(db, charges)  # A lapsed reservation is kept for as long as its meter.
    counting = [charge.meter for charge in charges]
    meters.hold(db, check.reservation, counting, check.most_usd, now + HOLD_SECONDS)


def _apply(db: Sql, settlements: list[_Settlement]) -> None:
    meters.release(db, [each.reservation for each in settlements])
    meters.add(db, [charge for each in settlements for charge in each.charges])
    pauses.mark_booked(db, [approval for each in settlements for approval in each.approvals])


def _sweep(now: float, db: Sql) -> None:
    meters.sweep(db, now)
    pauses.sweep(db, now - CONVERSATION_MEMORY)
