"""The gateway's store, and opening it: at a PostgreSQL URL, or else in the data folder."""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from proxy.ledger.period import DAY
from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import BATCH_PREFIX, Unsettled
from proxy.storage import codec, retention, rollups, sqlite
from proxy.storage.base import RewriteRecord, State, StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.database import Database, Sql, insert_all, select_among
from proxy.storage.pending import PendingRecords
from proxy.storage.retrying import RetryingDatabase
from proxy.storage.rewrites import RewriteStore
from proxy.storage.spool import Spool
from proxy.storage.sqlite import SqliteDatabase

if TYPE_CHECKING:
    from proxy.storage.announcements import Announcements
    from proxy.storage.postgres import PostgresServer

STATE_LIFETIME = 30 * DAY

_Row = tuple[str, float, str, bytes]

_NOTE = (
    "INSERT INTO unsettled (id, at, conversation, model, calls) VALUES {}"
    " ON CONFLICT (id) DO NOTHING"
)
_SETTLE = (
    "DELETE FROM unsettled WHERE id IN ({})"
    " AND EXISTS (SELECT 1 FROM calls WHERE calls.id = unsettled.id) RETURNING id"
)
_BOOK = (
    "INSERT INTO calls (id, at, conversation, record) VALUES {}"
    " ON CONFLICT (id) DO NOTHING RETURNING seq, id"
)
_SAVE = (
    "INSERT INTO states (key, used_at, state, progress) VALUES {} ON CONFLICT (key)"
    " DO UPDATE SET used_at = excluded.used_at, state = excluded.state,"
    " progress = excluded.progress WHERE states.progress <= excluded.progress"
)


class SqlStore:
    """The gateway's database: rewrite records, planner state and the ledger.

    Every method returns only once its writes would survive `kill -9`. `remote` is the server of
    a database that can go away while the gateway stays.
    """

    def __init__(
        self, database: Database, data_dir: Path | None, remote: "PostgresServer | None" = None
    ) -> None:
        self.database = database
        with database.snapshot() as db:
            self.salt: bytes = db.execute("SELECT salt FROM meta").fetchone()[0]
            """32 random bytes, made with the database and never changed."""
        ledger = sha256(self.salt).hexdigest()[:16]
        self.spool = Spool(data_dir / "backlog" / ledger) if data_dir else None
        self._retrying = RetryingDatabase(database)
        pending = PendingRecords(data_dir / f"pending-{ledger}.db" if data_dir else None)
        announcements = _announcements(remote, self.salt) if remote else None
        self._rewrites = RewriteStore(self._retrying, pending, announcements)
        self._tidied_at = float("-inf")
        self._swept_to = secrets.token_bytes(1)  # so that short runs get round the table too
        self._booked = 0
        self._remote = remote
        self._tidying: asyncio.Task[None] | None = None

    @property
    def shared(self) -> bool:
        """Whether another process may write, so that memory can be stale. It can turn true."""
        return self.database.shared

    @contextmanager
    def books(self) -> Iterator[SqlBooks]:
        """The ledger as it stands now. It blocks, and may be used from any thread."""
        with self.database.snapshot() as db:
            yield SqlBooks(db)

    async def is_ready(self) -> bool:
        """Whether the database answers, and took the last write."""
        try:
            await self._retrying.read_once(lambda db: db.execute("SELECT 1 FROM meta").fetchall())
        except StorageError:
            return False
        return self._retrying.takes_writes

    async def find_rewrites(
        self, keys: Collection[bytes], now: float
    ) -> dict[bytes, RewriteRecord]:
        """The records that exist, each noted as still in use."""
        return await self._rewrites.find(keys, now)

    def recall_rewrites(self, keys: Collection[bytes]) -> dict[bytes, RewriteRecord]:
        """The records that this process has in memory, for when `find_rewrites` fails."""
        return self._rewrites.recall(keys)

    async def claim_rewrites(
        self,
        proposed: Mapping[bytes, RewriteRecord],
        now: float,
        otherwise: Mapping[bytes, RewriteRecord] | None = None,
    ) -> dict[bytes, RewriteRecord]:
        """Record those that are new, and return what stands for every key: the first writer's.

        If it fails, send what `otherwise` says, or no change: the store will record that later.
        """
        return await self._rewrites.claim(proposed, now, otherwise or {})

    async def note_rewrites(self, records: Mapping[bytes, RewriteRecord], now: float) -> None:
        """Record those that are new, at the next `catch_up`. They count here at once."""
        await self._rewrites.note(records, now)

    async def withdraw_rewrites(self, keys: Collection[bytes]) -> None:
        """Turn these records into decisions to leave the block as it came."""
        await self._rewrites.withdraw(keys)

    async def load_states(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Planner state, which is opaque here and carries its own version."""
        return await self._retrying.read(lambda db: _select_states(db, keys))

    async def merge_states(
        self, merges: Mapping[bytes, Callable[[bytes | None], bytes]], now: float
    ) -> dict[bytes, bytes]:
        """Replace each state with what its function makes of it, while no other merge runs."""

        def merge(db: Sql) -> dict[bytes, bytes]:
            stored = _select_states(db, list(merges))
            merged = {key: merges[key](stored.get(key)) for key in sorted(merges)}
            insert_all(db, _SAVE, [(key, now, state, 0) for key, state in merged.items()])
            return merged

        return await self.database.write(merge)

    async def is_being_served(self, conversation: str, model: str, after: float) -> bool:
        """Whether a call that began after that time has yet to be booked."""
        query = "SELECT 1 FROM unsettled WHERE conversation = ? AND model = ? AND at > ?"
        values = (conversation, model, after)
        return bool(await self._retrying.read(lambda db: db.execute(query, values).fetchall()))

    async def commit(
        self,
        records: Sequence[CallRecord],
        states: Mapping[bytes, State],
        now: float,
        sent: Sequence[Unsettled] = (),
    ) -> None:
        """Note calls, book calls and save states, all or nothing. An ID is booked at most once."""
        # Encoded here, because the caller is free to change its objects once it is cancelled.
        calls = list(map(_row, records))
        new_states = [(key, now, *states[key]) for key in sorted(states)]
        notes = [astuple(note) for note in sent]

        def book(db: Sql) -> None:
            insert_all(db, _NOTE, notes)
            _book(db, calls)
            # A note from the backlog can arrive after its record.
            list(select_among(db, _SETTLE, [row[0] for row in (*calls, *notes)]))
            insert_all(db, _SAVE, new_states)

        await self._retrying.write_once(book)
        await self._note_booked(len(calls), now)

    async def commit_results(
        self, batch: str, records: Sequence[CallRecord], is_last: bool, now: float
    ) -> list[CallRecord]:
        """Books some of a batch's results, and returns those that nobody had booked before."""
        by_id, note = {record.id: record for record in records}, BATCH_PREFIX + batch
        calls = list(map(_row, by_id.values()))

        def book(db: Sql) -> list[str]:
            new = _book(db, calls)
            db.execute("UPDATE unsettled SET calls = calls - ? WHERE id = ?", (len(new), note))
            condition = "" if is_last else " AND calls <= 0"
            db.execute(f"DELETE FROM unsettled WHERE id = ?{condition}", (note,))
            return new

        new = await self.database.write(book)
        await self._note_booked(len(new), now)
        return [by_id[each] for each in new]

    async def is_outstanding(self, batch: str) -> bool:
        query, values = "SELECT 1 FROM unsettled WHERE id = ?", (BATCH_PREFIX + batch,)
        return bool(await self._retrying.read(lambda db: db.execute(query, values).fetchall()))

    async def _note_booked(self, calls: int, now: float) -> None:
        self._booked += calls
        if self._booked >= rollups.BATCH or abs(now - self._tidied_at) >= DAY:
            self._booked, self._tidied_at = 0, now
            if not self._remote:
                await self._tidy(now)
            elif self._tidying is None or self._tidying.done():
                self._tidying = asyncio.create_task(self._tidy(now))  # Commits can pass it.

    async def catch_up(self) -> None:
        """Makes up for failed writes, and copies other nodes' records. Call it often."""
        await self._rewrites.catch_up(self.shared)
        if not self._retrying.takes_writes:
            await self._retrying.write_once(_write_something)

    async def aclose(self) -> None:
        if self._tidying:
            await self._tidying
        if self.spool:
            self.spool.close()
        self._rewrites.close()
        await self.database.aclose()

    async def _tidy(self, now: float) -> None:
        def sweep(db: Sql) -> bytes:
            until = retention.sweep(db, "states", self._swept_to, now - STATE_LIFETIME)[1]
            return until or retention.sweep(db, "states", b"", now - STATE_LIFETIME)[1]

        with suppress(StorageError):  # The calls are booked, and the next time makes up for it.
            # A backlog arrives in large commits, and readers must add up whatever is left.
            while await self.database.write(rollups.catch_up) >= rollups.MOST_AT_ONCE:
                pass
            self._swept_to = await self.database.write(sweep, serial=False)


def _row(record: CallRecord) -> _Row:
    return record.id, record.at, codec.storable(record.conversation), codec.encode(record)


def _book(db: Sql, calls: Sequence[_Row]) -> list[str]:
    """Returns the IDs that are new."""
    booked = insert_all(db, _BOOK, calls)
    insert_all(db, "INSERT INTO not_rolled_up (seq) VALUES {}", [(seq,) for seq, _ in booked])
    return [name for _, name in booked]


def _write_something(db: Sql) -> None:
    insert_all(db, _SAVE, [(b"probe", time.time(), b"", 0)])


def _select_states(db: Sql, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    return dict(select_among(db, "SELECT key, state FROM states WHERE key IN ({})", keys))


def open_store(data_dir: Path, database_url: str = "") -> SqlStore:
    """Opens a gateway's store, creating or upgrading its tables."""
    if database_url:
        server = _server(database_url)
        return SqlStore(server.open(), data_dir, server)
    return SqlStore(SqliteDatabase.open(data_dir, as_gateway=True), data_dir)


def memory_store() -> SqlStore:
    return SqlStore(SqliteDatabase.in_memory(), None)


def open_database(data_dir: Path, database_url: str = "") -> Database:
    """Opens the database for a command that writes, without making it `shared`."""
    if database_url:
        return _server(database_url).open()
    return SqliteDatabase.open(data_dir, as_gateway=False)


def open_snapshot(
    data_dir: Path, database_url: str = "", scans: bool = False
) -> AbstractContextManager[Sql]:
    """Opens the database for a command that only reads. It blocks, and creates nothing.

    A command that `scans` reads every call, so a server gives it longer.
    """
    return _server(database_url).snapshot(scans) if database_url else sqlite.snapshot(data_dir)


@contextmanager
def open_books(data_dir: Path, database_url: str = "", scans: bool = False) -> Iterator[SqlBooks]:
    """The ledger as it stands now. A running gateway is not disturbed."""
    with open_snapshot(data_dir, database_url, scans) as db:
        yield SqlBooks(db)


def _announcements(server: "PostgresServer", salt: bytes) -> "Announcements":
    from proxy.storage.announcements import Announcements  # It needs the optional driver.

    return Announcements(server, salt)


def _server(url: str) -> "PostgresServer":
    try:
        from proxy.storage.postgres import PostgresServer
    except ImportError as error:
        raise StorageError(
            "--database needs the PostgreSQL driver."
            " Fix: in a clone, uv tool install '.[postgresql]'"
        ) from error
    return PostgresServer(url)
