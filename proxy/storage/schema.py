"""The SQLite database: its tables, its version, and opening it."""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from proxy.storage.base import StorageError

FILE_NAME = "tokenthrift.db"
BUSY_SECONDS = 5.0

_APPLICATION_ID = int.from_bytes(b"tkth")

# Each entry takes the database from the version of its index to the next. Only ever append.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE meta (salt BLOB NOT NULL, rolled_up_to INTEGER NOT NULL)",
        """CREATE TABLE rewrites (
            key BLOB PRIMARY KEY, encoder TEXT NOT NULL, output_hash BLOB NOT NULL,
            detail BLOB NOT NULL, used_at REAL NOT NULL
        ) WITHOUT ROWID""",
        "CREATE TABLE states (key BLOB PRIMARY KEY, used_at REAL NOT NULL, state BLOB NOT NULL)",
        """CREATE TABLE calls (
            seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL NOT NULL,
            conversation TEXT NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX calls_by_time ON calls (at)",
        "CREATE INDEX calls_by_conversation ON calls (conversation)",
        """CREATE TABLE rollups (
            dimension TEXT, subscription INTEGER, span INTEGER, start INTEGER, key TEXT,
            requests INTEGER, keepalives INTEGER, retries INTEGER, errors INTEGER,
            incomplete INTEGER, unpriced INTEGER, tool_search_off INTEGER,
            input_tokens INTEGER, cache_read_tokens INTEGER, cache_write_5m_tokens INTEGER,
            cache_write_1h_tokens INTEGER, output_tokens INTEGER, tokens_saved INTEGER,
            actual_usd REAL, baseline_usd REAL, saved_usd REAL,
            cache_markers_usd REAL, cache_lifetime_usd REAL, formats_usd REAL, trimming_usd REAL,
            routing_usd REAL, keepalive_usd REAL, keepalive_return_usd REAL,
            misses INTEGER, miss_tokens INTEGER, miss_usd REAL,
            PRIMARY KEY (dimension, subscription, span, start, key)
        ) WITHOUT ROWID""",
    ),
)


@contextmanager
def storage_errors(place: Path | str) -> Iterator[None]:
    """Turns what the database or the disk raises into a StorageError that names the place."""
    try:
        yield
    except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise StorageError(f"cannot use the ledger at {place}: {cause}") from error


def connect(target: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        target, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Creates the folder and the file, for their owner alone, and brings the tables up to date."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same mode
    db = connect(path.resolve().as_uri())
    try:
        version(db, path)  # before anything is written to a file that may not be ours
        _use_write_ahead_log(db)
        migrate(db, path)
    except BaseException:
        db.close()
        raise
    return db


def version(db: sqlite3.Connection, place: Path | str) -> int:
    """The schema's version, which is 0 for an empty database. Refuses one that we cannot read."""
    application, found, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION_ID and (application or found or tables):
        raise StorageError(f"{place} is another program's database. Choose another data folder.")
    if found > len(MIGRATIONS):
        raise StorageError(
            f"{place} was written by a newer tokenthrift (schema version {found}; this one reads"
            f" up to {len(MIGRATIONS)}). Upgrade tokenthrift, or choose another data folder."
        )
    return int(found)


def migrate(db: sqlite3.Connection, place: Path | str) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        found = version(db, place)
        for reached, statements in enumerate(MIGRATIONS[found:], found + 1):
            for statement in statements:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {reached}")
        if found == 0:
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            salt = secrets.token_bytes(32)
            db.execute("INSERT INTO meta (salt, rolled_up_to) VALUES (?, 0)", (salt,))


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # Two processes that make this switch at once get "busy" with no wait, so wait here.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # A commit survives the death of the process without waiting for the disk.
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute(f"PRAGMA journal_size_limit = {64 << 20}")
