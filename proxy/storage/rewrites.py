"""Rewrite records, kept consistent through database outages."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from proxy.ledger.period import HOUR
from proxy.sized_cache import ENTRY_BYTES, SizedCache
from proxy.storage.base import UNCHANGED, RewriteRecord, StorageError
from proxy.storage.database import Sql, select_among
from proxy.storage.pending import Pending, PendingRecords
from proxy.storage.retrying import RetryingDatabase

if TYPE_CHECKING:
    from proxy.storage.announcements import Announcements

MAX_SYNCED_RECORDS = 200_000

_MAX_COPIED_ON_ONE_MACHINE = 10_000
_RECORD_BYTES = 150
"""Without its detail. A large trim takes the place of several records."""
_WRITTEN_AT_ONCE = 2_000
_OVERLAP_SECONDS = 2.0
"""For commits that took a while, and clocks that differ."""

_FIELDS = "key, encoder, output_hash, detail"
_INSERT = (
    f"INSERT INTO rewrites ({_FIELDS}, used_at, announced_at) VALUES (?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (key) DO"
)
_CLAIM = (
    f"{_INSERT} UPDATE SET used_at = excluded.used_at WHERE rewrites.used_at < excluded.used_at"
)
_REPLACE = (
    f"{_INSERT} UPDATE SET encoder = excluded.encoder, output_hash = excluded.output_hash,"
    " detail = excluded.detail, announced_at = excluded.announced_at"
)
_WRITE_PENDING = {
    "nothing": f"{_INSERT} NOTHING",
    # A claim that was not answered may have landed, or may yet. Its time tells it from another's.
    "own claim": f"{_REPLACE} WHERE rewrites.used_at = excluded.used_at",
    "anything": _REPLACE,
}
_NOTE_USE = "UPDATE rewrites SET used_at = ?, announced_at = ? WHERE key = ?"

Records = dict[bytes, RewriteRecord]


class RewriteStore:
    """The rewrite table, with a copy of its edits in memory for use in outages.

    With `announcements`, another node's edit arrives with its commit. `catch_up` fetches those
    that were made before this process started, or that it was not told of.
    """

    def __init__(
        self,
        database: RetryingDatabase,
        pending: PendingRecords,
        announcements: "Announcements | None",
    ) -> None:
        self._database = database
        self._pending = pending
        self._announcements = announcements
        self._most_copied = MAX_SYNCED_RECORDS if announcements else _MAX_COPIED_ON_ONE_MACHINE
        self._copy: SizedCache[bytes, RewriteRecord] = SizedCache(
            self._most_copied * (ENTRY_BYTES + _RECORD_BYTES),
            lambda record: _RECORD_BYTES + len(record.detail),
        )
        self._synced_until = 0.0
        self._takes_reads = True

    async def find(self, keys: Collection[bytes], now: float) -> Records:
        if not keys:
            return {}
        wanted = list(keys)
        try:
            found = await self._database.read(lambda db: _select(db, wanted))
        except StorageError:
            self._takes_reads = False
            raise
        self._takes_reads = True
        # Last use is kept to the hour, which spares nearly every look-up a write.
        if stale := [
            (now, _announced_at(bool(record.encoder)), key)
            for key, (record, used_at) in sorted(found.items())
            if used_at <= now - HOUR
        ]:
            with suppress(StorageError):  # known rewrites must hold on a full disk too
                await self._database.write(lambda db: db.executemany(_NOTE_USE, stale))
        records = {key: record for key, (record, _) in found.items()}
        self._keep_edits(records)
        return self._with_pending(records, wanted)

    def recall(self, keys: Collection[bytes]) -> Records:
        self._keep_announced()
        return self._with_pending({key: r for key in keys if (r := self._copy.get(key))}, keys)

    async def claim(
        self,
        proposed: Mapping[bytes, RewriteRecord],
        now: float,
        otherwise: Mapping[bytes, RewriteRecord],
    ) -> Records:
        known, records = self.recall(proposed), {}
        for key in sorted(proposed):
            entry = self._pending.entries.get(key)
            # Claiming again would change the time by which an unanswered claim is taken back.
            if entry is None or entry.replaces == "nothing":
                records[key] = entry.record if entry else proposed[key]

        def claim(db: Sql) -> Records:
            rows = [
                (key, *astuple(record), now, _announced_at(bool(record.encoder)))
                for key, record in records.items()
            ]
            db.executemany(_CLAIM, rows)
            standing = {key: record for key, (record, _) in _select(db, list(records)).items()}
            self._announce(db, {key: each for key, each in standing.items() if each.encoder})
            return standing

        try:
            standing = await self._database.write(claim) if records else {}
        except StorageError:
            sent = {key: otherwise.get(key, UNCHANGED) for key in records if key not in known}
            entries = {
                key: Pending(record, now, "nothing" if record == records[key] else "own claim")
                for key, record in sent.items()
            }
            await self._pending.add(entries, to_disk=True)
            raise
        self._keep_edits(standing)
        return self._with_pending(standing, proposed)

    async def note(self, records: Mapping[bytes, RewriteRecord], now: float) -> None:
        known = self.recall(records)
        entries = {k: Pending(r, now, "nothing") for k, r in records.items() if k not in known}
        is_up = self._takes_reads and self._database.takes_writes
        await self._pending.add(entries, to_disk=not is_up)

    async def withdraw(self, keys: Collection[bytes]) -> None:
        entries = dict.fromkeys(keys, Pending(UNCHANGED, time.time(), "anything"))
        try:
            self._copy.update(await self._database.write(partial(self._write, entries)))
        except (StorageError, asyncio.CancelledError):
            await self._pending.add(entries, to_disk=True)
            raise

    async def catch_up(self, is_shared: bool) -> None:
        self._keep_announced()
        try:
            while entries := self._pending.oldest(_WRITTEN_AT_ONCE):
                self._copy.update(await self._database.write_once(partial(self._write, entries)))
                await self._pending.remove(entries)
                if len(entries) < _WRITTEN_AT_ONCE:
                    break
        finally:
            if is_shared or not self._synced_until:
                await self._sync()

    def close(self) -> None:
        if self._announcements:
            self._announcements.close()

    async def _sync(self) -> None:
        asked_at = time.time()
        query = f"SELECT {_FIELDS} FROM rewrites WHERE announced_at > ?"
        query += f" ORDER BY announced_at DESC LIMIT {self._most_copied}"
        since = (self._synced_until - _OVERLAP_SECONDS,)
        rows = await self._database.read_once(lambda db: db.execute(query, since).fetchall())
        self._copy.update({key: RewriteRecord(*fields) for key, *fields in reversed(rows)})
        self._synced_until = asked_at

    def _write(self, entries: Mapping[bytes, Pending], db: Sql) -> Records:
        """Returns what now stands for those that other nodes must hear of."""
        news = {k for k, e in entries.items() if e.record.encoder or e.replaces != "nothing"}
        for replaces, statement in _WRITE_PENDING.items():
            rows = [
                (key, *astuple(entry.record), entry.at, _announced_at(key in news))
                for key, entry in sorted(entries.items())
                if entry.replaces == replaces
            ]
            db.executemany(statement, rows)
        standing = {key: record for key, (record, _) in _select(db, list(news)).items()}
        self._announce(db, standing)
        return standing

    def _with_pending(self, stored: Records, keys: Iterable[bytes]) -> Records:
        return stored | {
            key: entry.record
            for key in keys
            if (entry := self._pending.entries.get(key))
            and (entry.replaces != "nothing" or key not in stored)
        }

    def _keep_edits(self, records: Records) -> None:
        """Leaving a block as it came needs no copy, unless that withdraws an edit."""
        for key, record in records.items():
            if record.encoder or self._copy.get(key):
                self._copy[key] = record

    def _keep_announced(self) -> None:
        for records in self._announcements.take() if self._announcements else ():
            self._copy.update(records)

    def _announce(self, db: Sql, records: Records) -> None:
        if self._announcements and records:
            self._announcements.send(db, records)


def _announced_at(is_news: bool) -> float | None:
    return time.time() if is_news else None


def _select(db: Sql, keys: Sequence[bytes]) -> dict[bytes, tuple[RewriteRecord, float]]:
    query = f"SELECT {_FIELDS}, used_at FROM rewrites WHERE key IN ({{}})"
    return {
        key: (RewriteRecord(*fields), used_at)
        for key, *fields, used_at in select_among(db, query, keys)
    }
