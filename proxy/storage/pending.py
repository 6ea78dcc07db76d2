"""Rewrite records that have been acted on, and that the database has yet to take.

During an outage they are also kept in a SQLite file in the data folder, so that they outlast the
process. Writing one to the database twice does no harm, so workers share the file.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import msgspec

from proxy.storage.base import RewriteRecord

log = logging.getLogger(__name__)

MAX_PENDING = 100_000

_TABLE = "CREATE TABLE IF NOT EXISTS pending_v1 (key BLOB PRIMARY KEY, entry BLOB NOT NULL)"
_SAVE = "INSERT OR REPLACE INTO pending_v1 VALUES (?, ?)"
_REMOVE = "DELETE FROM pending_v1 WHERE key = ? AND entry = ?"


class Pending(msgspec.Struct, frozen=True, array_like=True):
    record: RewriteRecord
    at: float
    replaces: Literal["nothing", "own claim", "anything"]
    """What it takes the place of, if the database has another record."""


class PendingRecords:
    """Those records by key, oldest first."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.entries: dict[bytes, Pending] = {}
        if path and path.exists():
            try:
                for key, entry in _run(path, "SELECT key, entry FROM pending_v1"):
                    self.entries[key] = msgspec.msgpack.decode(entry, type=Pending)
            except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
                log.warning("cannot read the records of an outage in %s: %s", path, error)
        self._on_disk = set(self.entries)

    def oldest(self, count: int) -> dict[bytes, Pending]:
        return dict(islice(self.entries.items(), count))

    async def add(self, entries: Mapping[bytes, Pending], *, to_disk: bool) -> None:
        if len(self.entries) < MAX_PENDING:
            self.entries.update(entries)
            if to_disk:
                self._on_disk.update(entries)
                await self._write(_SAVE, entries)

    async def remove(self, written: Mapping[bytes, Pending]) -> None:
        """An entry that has been replaced in the meantime stays."""
        done = {key: entry for key, entry in written.items() if self.entries.get(key) == entry}
        saved = {key: entry for key, entry in done.items() if key in self._on_disk}
        for key in done:
            del self.entries[key]
            self._on_disk.discard(key)
        await self._write(_REMOVE, saved)

    async def _write(self, statement: str, entries: Mapping[bytes, Pending]) -> None:
        if self._path and entries:
            rows = [(key, msgspec.msgpack.encode(entry)) for key, entry in entries.items()]
            try:
                await asyncio.to_thread(_run, self._path, statement, rows)
            except (sqlite3.Error, OSError) as error:
                log.debug("cannot write to %s: %s", self._path, error)


def _run(path: Path, statement: str, rows: list[tuple[bytes, bytes]] | None = None) -> list[Any]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")  # A commit still survives the process.
        db.execute(_TABLE)
        return (db.executemany(statement, rows) if rows else db.execute(statement)).fetchall()
