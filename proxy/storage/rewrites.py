"""Rewrite records, kept consistent through database outages."""

import asyncio
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from lru import LRU
from msgspec.structs import astuple

from proxy.ledger.period import HOUR
from proxy.storage.base import RewriteRecord, StorageError
from proxy.storage.database import Sql, select_among
from proxy.storage.retrying import RetryingDatabase

MAX_SYNCED_RECORDS = 200_000

_UNCHANGED = RewriteRecord()
_MAX_TO_UNDO = 100_000
_UNDO_AT_ONCE = 2_000
_IN_USE_SECONDS = 3 * HOUR
"""A record that is in use has been announced this recently: nodes look it up again each hour."""
_OVERLAP_SECONDS = 2.0
"""For commits that took a while, and clocks that differ."""

_FIELDS = "key, encoder, output_hash, detail"
_INSERT = (
    f"INSERT INTO rewrites ({_FIELDS}, used_at, announced_at) VALUES (?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (key) DO UPDATE SET"
)
_CLAIM = f"{_INSERT} used_at = excluded.used_at WHERE rewrites.used_at < excluded.used_at"
# A claim that was not answered may have landed, or may yet land. Its time tells it from another's.
_UNDO_CLAIM = (
    f"{_INSERT} encoder = '', output_hash = excluded.output_hash, detail = excluded.detail,"
    " announced_at = excluded.announced_at WHERE rewrites.used_at = excluded.used_at"
)
_WITHDRAW = (
    "UPDATE rewrites SET encoder = '', output_hash = ?, detail = ?, announced_at = ? WHERE key = ?"
)
_NOTE_USE = "UPDATE rewrites SET used_at = ?, announced_at = ? WHERE key = ?"

_Found = dict[bytes, tuple[RewriteRecord, float]]


class RewriteStore:
    """The rewrite table. With `announces`, nodes copy each other's records for use in outages."""

    def __init__(self, database: RetryingDatabase, announces: bool) -> None:
        self._database = database
        self._announces = announces
        self._synced: LRU[bytes, RewriteRecord] = LRU(MAX_SYNCED_RECORDS)
        self._synced_until = time.time() - _IN_USE_SECONDS
        self._to_undo: dict[bytes, float | None] = {}
        """Blocks that were sent unchanged, though the database may say otherwise. Each has the
        time of the claim that failed, or None for a withdrawal."""

    async def find(self, keys: Collection[bytes], now: float) -> dict[bytes, RewriteRecord]:
        if not keys:
            return {}
        wanted = list(keys)
        found = await self._database.read(lambda db: _select(db, wanted))
        # Last use is kept to the hour, which spares nearly every look-up a write.
        if stale := [
            (now, self._announcement(record), key)
            for key, (record, used_at) in sorted(found.items())
            if used_at <= now - HOUR
        ]:
            with suppress(StorageError):  # known rewrites must hold on a full disk too
                await self._database.write(lambda db: db.executemany(_NOTE_USE, stale))
        return {key: record for key, (record, _) in found.items()} | self._undone_among(wanted)

    def recall(self, keys: Collection[bytes]) -> dict[bytes, RewriteRecord]:
        synced = {key: self._synced[key] for key in keys if key in self._synced}
        return synced | self._undone_among(keys)

    async def claim(
        self, proposed: Mapping[bytes, RewriteRecord], now: float
    ) -> dict[bytes, RewriteRecord]:
        to_undo = self._undone_among(proposed)
        records = {key: proposed[key] for key in sorted(proposed) if key not in to_undo}

        def claim(db: Sql) -> _Found:
            rows = [(key, *astuple(r), now, self._announcement(r)) for key, r in records.items()]
            db.executemany(_CLAIM, rows)
            return _select(db, list(records))

        try:
            standing = await self._database.write(claim) if records else {}
        except StorageError:
            self._queue_undo(records, now)
            raise
        return {key: record for key, (record, _) in standing.items()} | to_undo

    async def withdraw(self, keys: Collection[bytes]) -> None:
        withdrawals: dict[bytes, float | None] = dict.fromkeys(keys)
        try:
            await self._database.write(lambda db: self._undo(db, withdrawals))
        except (StorageError, asyncio.CancelledError):
            self._queue_undo(withdrawals, None)
            raise

    async def catch_up(self) -> None:
        try:
            if self._to_undo:
                to_undo = dict(list(self._to_undo.items())[:_UNDO_AT_ONCE])
                await self._database.write_once(lambda db: self._undo(db, to_undo))
                for key in to_undo:
                    self._to_undo.pop(key, None)
        finally:
            if self._announces:
                await self._sync()

    async def _sync(self) -> None:
        asked_at = time.time()
        query = f"SELECT {_FIELDS} FROM rewrites WHERE announced_at > ?"
        query += f" ORDER BY announced_at DESC LIMIT {MAX_SYNCED_RECORDS}"
        since = (self._synced_until - _OVERLAP_SECONDS,)
        rows = await self._database.read_once(lambda db: db.execute(query, since).fetchall())
        for key, *fields in reversed(rows):
            self._synced[key] = RewriteRecord(*fields)
        self._synced_until = asked_at

    def _undo(self, db: Sql, to_undo: Mapping[bytes, float | None]) -> None:
        at, keys = time.time() if self._announces else None, sorted(to_undo)
        db.executemany(_WITHDRAW, [(b"", b"", at, key) for key in keys if to_undo[key] is None])
        db.executemany(
            _UNDO_CLAIM,
            [(key, "", b"", b"", to_undo[key], at) for key in keys if to_undo[key] is not None],
        )

    def _queue_undo(self, keys: Iterable[bytes], claimed_at: float | None) -> None:
        if len(self._to_undo) < _MAX_TO_UNDO:
            self._to_undo.update(dict.fromkeys(keys, claimed_at))

    def _undone_among(self, keys: Iterable[bytes]) -> dict[bytes, RewriteRecord]:
        return {key: _UNCHANGED for key in keys if key in self._to_undo}

    def _announcement(self, record: RewriteRecord) -> float | None:
        return time.time() if self._announces and record.encoder else None


def _select(db: Sql, keys: Sequence[bytes]) -> _Found:
    query = f"SELECT {_FIELDS}, used_at FROM rewrites WHERE key IN ({{}})"
    return {
        key: (RewriteRecord(*fields), used_at)
        for key, *fields, used_at in select_among(db, query, keys)
    }
