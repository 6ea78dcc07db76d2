"""Handing calls to the store, and to whoever watches them.

What the store cannot take goes to the spool, or else waits in memory, or else is counted as a gap.
The gap marker counts the last two on disk, in case the process ends first.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from proxy.accounting.account import CallAccount, new_id
from proxy.gateway.monitor import Monitor
from proxy.http import Clock
from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import Unsettled
from proxy.storage import codec, sessions
from proxy.storage.base import State, StorageError, UnbookableError
from proxy.storage.full_disk import release_space, reserve_space
from proxy.storage.spool import Entry
from proxy.storage.store import SqlStore

log = logging.getLogger(__name__)

MAX_WAITING_ENTRIES = 20_000
MAX_WAITING_STATES = 30_000

_COMMIT_WAIT_SECONDS = 1.0
_RETRY_SECONDS = 0.2
_AT_ONCE = 500


class LedgerWriter:
    """Commits records and state. Each commit takes all that has come since the last."""

    def __init__(
        self,
        store: SqlStore,
        clock: Clock,
        on_record: Callable[[CallRecord], None],
        monitor: Monitor,
    ) -> None:
        self._store = store
        self._clock = clock
        self._on_record = on_record
        self._monitor = monitor
        self._entries: dict[tuple[str, bool], Entry] = {}
        self._states: dict[bytes, State] = {}
        self._gap: Unsettled | None = None
        self._only_in_memory: set[str] = set()
        """The calls of which no note is on any disk."""
        self._waiters: list[asyncio.Future[None]] = []
        self._writer: asyncio.Task[None] | None = None
        self._is_behind = self._has_spooled = self._is_closing = False

    async def record_unsettled(self, account: CallAccount) -> None:
        """Before a call is sent, so that it leaves a trace even if this process is killed."""
        if self._store.spool is not None:
            record = account.record
            model = codec.storable(record.model)
            # Other processes end a conversation's keep-alives when they see it being served.
            conversation = (
                record.conversation if record.role != "fork" and record.kind != "shadow" else ""
            )
            await self._hand_over(Unsettled(record.id, record.at, conversation, model))

    async def note(self, note: Unsettled, states: Mapping[bytes, State]) -> None:
        self._states.update(states)
        await self._hand_over(note)

    async def book(self, account: CallAccount, states: Mapping[bytes, State]) -> None:
        """Waits a short while for the commit, which goes on even if the caller is cancelled."""
        record = account.record
        for stop in account.stops:
            log.warning("%s is held back: %s", stop.lever, stop.reason)
            self._monitor.lever_rested(stop.lever, stop.cause)
        self._on_record(record)
        self._states.update(states)
        if session := account.caller.root_session:
            link = sessions.link_key(self._store.salt, session, record.conversation)
            self._states[link] = State(b"")
        while len(self._states) > MAX_WAITING_STATES:
            del self._states[next(iter(self._states))]
        await self._hand_over(record)

    def look_for_spooled(self) -> None:
        """Take up whatever a process that has ended left in the data folder."""
        if (spool := self._store.spool) and (spool.folder.exists() or spool.gap_marker.take()):
            self._has_spooled = True
            self._wake()

    async def flush(self) -> None:
        """One last try."""
        self._is_closing = True
        if self._writer:
            await self._writer
        if spool := self._store.spool:
            if self._entries:
                release_space(spool.data_dir)
                self._spool_waiting()
                await self._write()
            spool.gap_marker.close()
        for entry in self._entries.values():
            _log_loss(entry, "the gateway stopped before the database was back")
        if self._gap:
            log.error("%d calls will be listed as unsettled, with no cost", self._gap.calls)

    async def _hand_over(self, entry: Entry) -> None:
        if not self._is_behind:
            self._entries[_name(entry)] = entry
        elif not self._spool(entry):
            self._keep(entry)
        self._mark_gap()
        self._wake()
        if not self._is_behind:
            loop = asyncio.get_running_loop()
            self._waiters.append(done := loop.create_future())
            timer = loop.call_later(_COMMIT_WAIT_SECONDS, self._fall_behind, "it is slow to answer")
            try:
                await done
            finally:
                timer.cancel()

    def _wake(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._entries or self._states or self._gap or self._has_spooled:
            try:
                await self._write_waiting()
                if self._has_spooled:
                    await self._write_spooled()
            except StorageError as error:
                self._fall_behind(str(error))
                if self._is_closing:
                    return
                await asyncio.sleep(_RETRY_SECONDS)
        self._release(len(self._waiters))

    async def _write_waiting(self) -> None:
        entries = list(islice(self._entries.values(), _AT_ONCE))
        states = dict(islice(self._states.items(), _AT_ONCE))
        is_all = len(entries) == len(self._entries)
        waiters, gap = self._waiters[:] if is_all else [], self._gap
        if entries or states or gap:
            await self._commit([*entries, gap] if gap else entries, states)
        for entry in entries:
            self._entries.pop(_name(entry), None)
            self._only_in_memory.discard(entry.id)
        for key, state in states.items():
            if self._states.get(key) is state:
                del self._states[key]
        if gap and self._gap:
            since = self._gap.calls - gap.calls
            self._gap = Unsettled(f"gap-{new_id()}", gap.at, calls=since) if since else None
        self._mark_gap()
        if waiters and self._waiters and self._waiters[0] is waiters[0]:
            self._release(len(waiters))

    async def _write_spooled(self) -> None:
        taken = self._store.spool.take() if self._store.spool else None
        if taken is None:
            self._has_spooled = False
            return
        path, entries = taken
        await self._commit(entries, {})
        try:
            path.unlink(missing_ok=True)
        except OSError:
            self._has_spooled = False  # It is booked, and will be looked at again later.

    async def _commit(self, entries: Sequence[Entry], states: Mapping[bytes, State]) -> None:
        records = [entry for entry in entries if isinstance(entry, CallRecord)]
        sent = [entry for entry in entries if isinstance(entry, Unsettled)]
        while True:
            try:
                await self._store.commit(records, states, self._clock(), sent)
                break
            except UnbookableError as error:
                records = [record for record in records if record is not error.record]
                _log_loss(error.record, str(error))
                self._monitor.storage_failed()
        if self._is_behind:
            log.info("the ledger is taking calls again")
            self._is_behind = False
            if self._store.spool and not self._is_closing:
                reserve_space(self._store.spool.data_dir)

    def _fall_behind(self, cause: str) -> None:
        """Requests stop waiting for the store until it has taken something."""
        if not self._is_behind:
            log.error("the ledger will have to catch up: %s", cause)
            self._is_behind = True
            self._spool_waiting()
        self._monitor.storage_failed()
        self._release(len(self._waiters))

    def _spool_waiting(self) -> None:
        for name, entry in list(self._entries.items()):
            if self._spool(entry):
                self._entries.pop(name, None)
        self._mark_gap()

    def _mark_gap(self) -> None:
        if spool := self._store.spool:
            calls = len(self._only_in_memory) + (self._gap.calls if self._gap else 0)
            spool.gap_marker.set(calls, self._clock())

    def _spool(self, entry: Entry) -> bool:
        with suppress(UnbookableError):
            if self._store.spool and self._store.spool.append(entry):
                self._has_spooled = True
                self._only_in_memory.discard(entry.id)
                self._entries.pop((entry.id, False), None)
                return True
        if isinstance(entry, Unsettled):
            self._only_in_memory.add(entry.id)
        return False

    def _keep(self, entry: Entry) -> None:
        # A record takes the place of its note.
        if self._entries.pop((entry.id, False), None) or len(self._entries) < MAX_WAITING_ENTRIES:
            self._entries[_name(entry)] = entry
        elif isinstance(entry, CallRecord):
            _log_loss(entry, "the backlog is full")
        else:
            self._only_in_memory.discard(entry.id)
            gap = self._gap or Unsettled(f"gap-{new_id()}", entry.at, calls=0)
            self._gap = replace(gap, calls=gap.calls + 1)

    def _release(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            if not waiter.done():
                waiter.set_result(None)
        del self._waiters[:count]


def _name(entry: Entry) -> tuple[str, bool]:
    return entry.id, isinstance(entry, CallRecord)


def _log_loss(entry: Entry, cause: str) -> None:
    if isinstance(entry, CallRecord):
        log.error("call %s ($%.6f) is not in the ledger: %s", entry.id, entry.actual_usd, cause)
