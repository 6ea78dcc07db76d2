"""Opening the SQLite file: to write, to read, and on a disk with no room for its side files."""

import os
import secrets
import sqlite3
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from proxy.storage import schema
from proxy.storage.base import StorageError
from proxy.storage.database import Sql
from proxy.storage.sqlite_errors import DamagedError, has_no_room, storage_errors

FILE_NAME = "tokenthrift.db"
MEMORY = ":memory:"
BUSY_SECONDS = 5.0
OLDEST_SQLITE = (3, 35)
"""The first with `RETURNING`."""

_APPLICATION_ID = int.from_bytes(b"tkth")
_SALT_LINK = "salt.v1"
"""The salt of a ledger that there was no room to create. A short symbolic link needs no space."""
_COLUMNS = (
    "SELECT tables.name, columns.name FROM sqlite_master AS tables,"
    " pragma_table_info(tables.name) AS columns WHERE tables.type = 'table'"
)


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed, found = (
            ".".join(map(str, version)) for version in (OLDEST_SQLITE, sqlite3.sqlite_version_info)
        )
        raise StorageError(
            f"tokenthrift needs SQLite {needed} or later, and this Python has {found}."
            " Fix: install it on a Python that brings its own, with"
            " `uv tool install --managed-python .` in a clone"
        )


def connect(target: str) -> sqlite3.Connection:
    require_recent_sqlite()
    db = sqlite3.connect(
        target, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA temp_store = MEMORY")
    return db


@contextmanager
def opened_to_write(path: Path) -> Iterator[sqlite3.Connection]:
    """Creates the folder and the file, for their owner alone, and updates the tables.

    The block runs inside that transaction. The connection stays open unless something fails.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same mode
    with _closed_on_failure(_connect_to(path, "mode=rw")) as db:
        _version(db, path)  # before anything is written to a file that may not be ours
        _use_write_ahead_log(db)
        link = path.with_name(_SALT_LINK)
        with db:
            if _migrate(db, path) == 0 and link.is_symlink():
                _take_salt(db, link)
            yield db
        link.unlink(missing_ok=True)


def in_memory() -> sqlite3.Connection:
    with connect(MEMORY) as db:
        _migrate(db, MEMORY)
    return db


def without_room(path: Path) -> tuple[sqlite3.Connection, bool] | None:
    """A connection that can only read, and whether that is to the file or to an empty stand-in.

    None if there is no way to read the ledger as it should be.
    """
    if _has_log(path):
        return None
    if path.exists():
        with _closed_on_failure(_connect_to(path, "immutable=1")) as db:
            found = _version(db, path)
        if found == len(schema.MIGRATIONS):
            return db, True
        db.close()
        if found:
            return None
    link = path.with_name(_SALT_LINK)
    with suppress(FileExistsError):
        link.symlink_to(urlsafe_b64encode(secrets.token_bytes(schema.SALT_BYTES)).decode())
    db = in_memory()
    _take_salt(db, link)
    return db, False


@contextmanager
def snapshot(data_dir: Path) -> Iterator[Sql]:
    """A data folder's database as it stands now. A running gateway is not disturbed."""
    path = data_dir / FILE_NAME
    no_ledger = StorageError(
        f"there is no ledger in {data_dir}. `tokenthrift serve` starts one;"
        " if yours is elsewhere, name its folder with --data-dir."
    )
    with storage_errors(path):
        if not path.exists():
            raise no_ledger
        db, found = _begin_reading(path)
        with closing(db):
            if found == 0:
                raise no_ledger
            schema.refuse_older(found, path)
            try:
                yield db
            except (TypeError, ValueError, LookupError) as error:
                check_integrity(db, error)
                raise


def check_integrity(db: Sql, cause: Exception | None = None) -> None:
    """Reads the whole file, and raises `DamagedError` for the first fault in it."""
    if (finding := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise DamagedError(finding.splitlines()[-1]) from cause


def _begin_reading(path: Path) -> tuple[sqlite3.Connection, int]:
    def begin(options: str) -> tuple[sqlite3.Connection, int]:
        with _closed_on_failure(_connect_to(path, options)) as db:
            db.execute("BEGIN")
            return db, _version(db, path)

    # Even a reader makes side files. Where it cannot, as in a backup, tell it to go without.
    if os.access(path.parent, os.W_OK) or _has_log(path):
        try:
            return begin("mode=ro")
        except sqlite3.Error as error:
            if _has_log(path) or not has_no_room(error):
                raise
    return begin("immutable=1")


def _connect_to(path: Path, options: str) -> sqlite3.Connection:
    if _has_log(path) and not path.stat().st_size:
        raise DamagedError("it is empty, but its -wal file is not")  # SQLite would remove that.
    return connect(f"{path.resolve().as_uri()}?{options}")


@contextmanager
def _closed_on_failure(db: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    try:
        yield db
    except BaseException:
        db.close()
        raise


def _has_log(path: Path) -> bool:
    """Whether some commits may be only in the write-ahead log."""
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def _take_salt(db: sqlite3.Connection, link: Path) -> None:
    db.execute("UPDATE meta SET salt = ?", (urlsafe_b64decode(str(link.readlink())),))


def _version(db: sqlite3.Connection, place: Path | str) -> int:
    """The schema's version, which is 0 for an empty database. Refuses one that we cannot read."""
    application, found, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION_ID and (application or found or tables):
        if _columns_after(schema.MIGRATIONS[:1]) <= set(db.execute(_COLUMNS)):
            raise DamagedError("its header does not name tokenthrift")
        raise StorageError(f"{place} is another program's database. Choose another data folder.")
    schema.refuse_newer(found, place)
    if application:
        _check_tables(db, found)
    return int(found)


def _check_tables(db: sqlite3.Connection, version: int) -> None:
    if version < 1:
        raise DamagedError("it has no schema version")
    if missing := _columns_after(schema.MIGRATIONS[:version]) - set(db.execute(_COLUMNS)):
        raise DamagedError(f"it has no column {'.'.join(min(missing))}")
    salts = db.execute("SELECT length(salt) FROM meta WHERE typeof(salt) = 'blob'").fetchall()
    if salts != [(schema.SALT_BYTES,)]:
        raise DamagedError("its salt is missing")


@cache
def _columns_after(migrations: tuple[tuple[str, ...], ...]) -> frozenset[tuple[str, str]]:
    with closing(connect(MEMORY)) as db:
        for statements in migrations:
            for statement in statements:
                db.execute(statement)
        return frozenset(db.execute(_COLUMNS))


def _migrate(db: sqlite3.Connection, place: Path | str) -> int:
    """Returns the version that it found."""
    db.execute("BEGIN IMMEDIATE")
    found = _version(db, place)
    if (reached := schema.migrate(db, found)) != found:
        db.execute(f"PRAGMA user_version = {reached}")
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    return found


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
