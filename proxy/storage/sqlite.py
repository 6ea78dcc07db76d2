"""The store for one machine: a SQLite file in the data folder."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from msgspec.structs import astuple

from proxy.ledger.books import Books
from proxy.ledger.period import DAY, HOUR
from proxy.ledger.record import CallRecord
from proxy.storage import codec, rollups, schema
from proxy.storage.base import RewriteRecord, StorageError
from proxy.storage.sqlite_books import SqliteBooks, open_books
from proxy.storage.worker import Worker

STATE_LIFETIME = 30 * DAY

_MEMORY = ":memory:"
_KEYS_PER_QUERY = 500

_Found = dict[bytes, tuple[RewriteRecord, float]]


class SqliteStore:
    """Implements `Store`. Several processes may open the same folder."""

    def __init__(self, db: sqlite3.Connection, path: Path | None) -> None:
        self._path = path
        self._salt: bytes = db.execute("SELECT salt FROM meta").fetchone()[0]
        self._pruned_at = float("-inf")
        self._worker = Worker(db, str(path or _MEMORY))

    @classmethod
    def open(cls, data_dir: Path) -> Self:
        path = data_dir / schema.FILE_NAME
        with schema.storage_errors(path):
            return cls(schema.open_for_writing(path), path)

    @classmethod
    def in_memory(cls) -> Self:
        db = schema.connect(_MEMORY)
        schema.migrate(db, _MEMORY)
        return cls(db, None)

    @property
    def salt(self) -> bytes:
        return self._salt

    @contextmanager
    def books(self) -> Iterator[Books]:
        """The ledger as it stands now. It blocks, and may be used from any thread."""
        if self._path is not None:
            with open_books(self._path.parent) as books:
                yield books
        else:
            with schema.storage_errors(_MEMORY), closing(schema.connect(_MEMORY)) as copy:
                self._worker.copy_to(copy)
                yield SqliteBooks(copy)

    async def find_rewrites(
        self, keys: Collection[bytes], now: float
    ) -> dict[bytes, RewriteRecord]:
        if not keys:
            return {}
        wanted = list(keys)
        found = await self._worker.read(lambda db: _select_rewrites(db, wanted))
        # Last use is kept to the hour, which spares nearly every look-up a write.
        if stale := [(now, key) for key, (_, used_at) in found.items() if used_at <= now - HOUR]:
            note_use = "UPDATE rewrites SET used_at = ? WHERE key = ?"
            with suppress(StorageError):  # known rewrites must hold on a full disk too
                await self._worker.write(lambda db: db.executemany(note_use, stale).rowcount)
        return {key: record for key, (record, _) in found.items()}

    async def claim_rewrites(
        self, proposed: Mapping[bytes, RewriteRecord], now: float
    ) -> dict[bytes, RewriteRecord]:
        rows = [(key, *astuple(record), now) for key, record in proposed.items()]

        def claim(db: sqlite3.Connection) -> dict[bytes, RewriteRecord]:
            db.executemany(
                "INSERT INTO rewrites (key, encoder, output_hash, detail, used_at)"
                " VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (key) DO UPDATE SET used_at = max(used_at, excluded.used_at)",
                rows,
            )
            standing = _select_rewrites(db, [row[0] for row in rows])
            return {key: record for key, (record, _) in standing.items()}

        return await self._worker.write(claim) if rows else {}

    async def withdraw_rewrites(self, keys: Collection[bytes]) -> None:
        rows = [(key,) for key in keys]
        withdraw = "UPDATE rewrites SET encoder = '', output_hash = x'', detail = x'' WHERE key = ?"
        await self._worker.write(lambda db: db.executemany(withdraw, rows).rowcount)

    async def load_state(self, key: bytes) -> bytes | None:
        select = "SELECT state FROM states WHERE key = ?"
        rows = await self._worker.read(lambda db: db.execute(select, (key,)).fetchall())
        return rows[0][0] if rows else None

    async def commit(
        self, records: Sequence[CallRecord], states: Mapping[bytes, bytes], now: float
    ) -> None:
        # Encoded here, because the caller is free to change its objects once it is cancelled.
        calls = [(r.id, r.at, codec.storable(r.conversation), codec.encode(r)) for r in records]
        new_states = [(key, now, state) for key, state in states.items()]

        def book(db: sqlite3.Connection) -> None:
            db.executemany(
                "INSERT INTO calls (id, at, conversation, record) VALUES (?, ?, ?, ?)"
                " ON CONFLICT (id) DO NOTHING",
                calls,
            )
            db.executemany(
                "INSERT INTO states (key, used_at, state) VALUES (?, ?, ?) ON CONFLICT (key)"
                " DO UPDATE SET used_at = excluded.used_at, state = excluded.state",
                new_states,
            )
            rollups.catch_up(db)
            if abs(now - self._pruned_at) >= DAY:
                db.execute("DELETE FROM states WHERE used_at < ?", (now - STATE_LIFETIME,))
                self._pruned_at = now

        await self._worker.write(book)

    async def aclose(self) -> None:
        await self._worker.aclose()


def _select_rewrites(db: sqlite3.Connection, keys: Sequence[bytes]) -> _Found:
    found: _Found = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        some = keys[start : start + _KEYS_PER_QUERY]
        for key, *fields, used_at in db.execute(
            "SELECT key, encoder, output_hash, detail, used_at FROM rewrites"
            f" WHERE key IN ({', '.join('?' * len(some))})",
            some,
        ):
            found[key] = RewriteRecord(*fields), used_at
    return found
