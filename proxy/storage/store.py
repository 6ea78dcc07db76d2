"""The store, on either database."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec.structs import astuple

from proxy.ledger.period import DAY, HOUR
from proxy.ledger.record import CallRecord
from proxy.storage import codec, rollups
from proxy.storage.base import RewriteRecord, StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.database import Database, Sql, select_among

STATE_LIFETIME = 30 * DAY

_Found = dict[bytes, tuple[RewriteRecord, float]]


class SqlStore:
    """Implements `Store`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        with database.snapshot() as db:
            self.salt: bytes = db.execute("SELECT salt FROM meta").fetchone()[0]
        self._pruned_at = float("-inf")
        self._booked = 0

    @property
    def shared(self) -> bool:
        return self.database.shared

    @contextmanager
    def books(self) -> Iterator[SqlBooks]:
        """The ledger as it stands now. It blocks, and may be used from any thread."""
        with self.database.snapshot() as db:
            yield SqlBooks(db)

    async def find_rewrites(
        self, keys: Collection[bytes], now: float
    ) -> dict[bytes, RewriteRecord]:
        if not keys:
            return {}
        wanted = list(keys)
        found = await self.database.read(lambda db: _select_rewrites(db, wanted))
        # Last use is kept to the hour, which spares nearly every look-up a write.
        if stale := sorted((now, key) for key, (_, used) in found.items() if used <= now - HOUR):
            note_use = "UPDATE rewrites SET used_at = ? WHERE key = ?"
            with suppress(StorageError):  # known rewrites must hold on a full disk too
                await self.database.write(lambda db: _run(db, note_use, stale), serial=False)
        return {key: record for key, (record, _) in found.items()}

    async def claim_rewrites(
        self, proposed: Mapping[bytes, RewriteRecord], now: float
    ) -> dict[bytes, RewriteRecord]:
        rows = [(key, *astuple(proposed[key]), now) for key in sorted(proposed)]

        def claim(db: Sql) -> dict[bytes, RewriteRecord]:
            db.executemany(
                "INSERT INTO rewrites (key, encoder, output_hash, detail, used_at)"
                " VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE"
                " SET used_at = excluded.used_at WHERE rewrites.used_at < excluded.used_at",
                rows,
            )
            standing = _select_rewrites(db, [row[0] for row in rows])
            return {key: record for key, (record, _) in standing.items()}

        return await self.database.write(claim, serial=False) if rows else {}

    async def withdraw_rewrites(self, keys: Collection[bytes]) -> None:
        rows = [(b"", b"", key) for key in sorted(keys)]
        withdraw = "UPDATE rewrites SET encoder = '', output_hash = ?, detail = ? WHERE key = ?"
        await self.database.write(lambda db: _run(db, withdraw, rows), serial=False)

    async def load_state(self, key: bytes) -> bytes | None:
        select = "SELECT state FROM states WHERE key = ?"
        rows = await self.database.read(lambda db: db.execute(select, (key,)).fetchall())
        return rows[0][0] if rows else None

    async def commit(
        self, records: Sequence[CallRecord], states: Mapping[bytes, bytes], now: float
    ) -> None:
        # Encoded here, because the caller is free to change its objects once it is cancelled.
        calls = [(r.id, r.at, codec.storable(r.conversation), codec.encode(r)) for r in records]
        new_states = [(key, now, states[key]) for key in sorted(states)]

        def book(db: Sql) -> None:
            for call in calls:
                booked = db.execute(
                    "INSERT INTO calls (id, at, conversation, record) VALUES (?, ?, ?, ?)"
                    " ON CONFLICT (id) DO NOTHING RETURNING seq",
                    call,
                ).fetchall()
                db.executemany("INSERT INTO not_rolled_up (seq) VALUES (?)", booked)
            db.executemany(
                "INSERT INTO states (key, used_at, state) VALUES (?, ?, ?) ON CONFLICT (key)"
                " DO UPDATE SET used_at = excluded.used_at, state = excluded.state",
                new_states,
            )

        await self.database.write(book, serial=False)
        self._booked += len(calls)
        if self._booked >= rollups.BATCH or abs(now - self._pruned_at) >= DAY:
            await self._tidy(now)

    async def aclose(self) -> None:
        await self.database.aclose()

    async def _tidy(self, now: float) -> None:
        prunes = abs(now - self._pruned_at) >= DAY
        self._booked, self._pruned_at = 0, now if prunes else self._pruned_at

        def tidy(db: Sql) -> None:
            rollups.catch_up(db)
            if prunes:
                db.execute("DELETE FROM states WHERE used_at < ?", (now - STATE_LIFETIME,))

        with suppress(StorageError):  # The calls are booked, and the next batch makes up for it.
            await self.database.write(tidy)


def _run(db: Sql, statement: str, rows: Sequence[Sequence[object]]) -> None:
    db.executemany(statement, rows)


def _select_rewrites(db: Sql, keys: Sequence[bytes]) -> _Found:
    query = "SELECT key, encoder, output_hash, detail, used_at FROM rewrites WHERE key IN ({})"
    return {
        key: (RewriteRecord(*fields), used_at)
        for key, *fields, used_at in select_among(db, query, keys)
    }
