"""The database for one machine: a SQLite file in the data folder."""

import asyncio
import os
import queue
import sqlite3
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from proxy.storage import schema
from proxy.storage.base import StorageError
from proxy.storage.database import Sql, T

FILE_NAME = "tokenthrift.db"
BUSY_SECONDS = 5.0

_MEMORY = ":memory:"
_LOCK_NAME = "gateways.lock"
_APPLICATION_ID = int.from_bytes(b"tkth")


TIMEOUT_SECONDS = 10.0


@dataclass(slots=True)
class _Job:
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    timer: asyncio.TimerHandle | None = None


class SqliteDatabase:
    """Implements `Database` with one thread, which owns the connection.

    Writes that arrive together share one transaction, and a job is done even if its caller stops
    waiting. Several processes may open the same folder.
    """

    def __init__(self, db: sqlite3.Connection, path: Path | None, lock: "_GatewayLock | None"):
        self.place = str(path or _MEMORY)
        self._path = path
        self._lock = lock
        self._db = db
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._closing: _Job | None = None
        self._busy = threading.Lock()
        threading.Thread(target=self._serve, name="ledger", daemon=True).start()

    @classmethod
    def open(cls, data_dir: Path, *, as_gateway: bool) -> Self:
        """Creates the folder and the file, for their owner alone, and updates the tables."""
        path = data_dir / FILE_NAME
        with _storage_errors(path):
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)  # SQLite gives its side files the same mode
            db = _connect(path.resolve().as_uri())
            try:
                _version(db, path)  # before anything is written to a file that may not be ours
                _use_write_ahead_log(db)
                with db:
                    _migrate(db, path)
                    lock = _GatewayLock(data_dir) if as_gateway else None
            except BaseException:
                db.close()
                raise
        return cls(db, path, lock)

    @classmethod
    def in_memory(cls) -> Self:
        with _connect(_MEMORY) as db:
            _migrate(db, _MEMORY)
        return cls(db, None, None)

    @property
    def shared(self) -> bool:
        return self._lock.has_others() if self._lock else self._path is not None

    def read(self, work: Callable[[Sql], T]) -> Awaitable[T]:
        return self._submit(work, writes=False).future

    def write(self, work: Callable[[Sql], T], *, serial: bool = True) -> Awaitable[T]:
        return self._submit(work, writes=True).future

    @contextmanager
    def snapshot(self) -> Iterator[Sql]:
        if self._path is not None:
            with snapshot(self._path.parent) as db:
                yield db
        else:
            with _storage_errors(_MEMORY), closing(_connect(_MEMORY)) as copy:
                with self._busy:
                    self._db.backup(copy)
                yield copy

    async def aclose(self) -> None:
        try:
            if self._closing is None:
                self._closing = self._submit(sqlite3.Connection.close, writes=False)
            await asyncio.shield(self._closing.future)
        finally:
            if lock := self._lock:
                self._lock = None
                lock.release()

    def _submit(self, work: Callable[[sqlite3.Connection], Any], *, writes: bool) -> _Job:
        if self._closing is not None:
            raise StorageError(f"the ledger at {self.place} is closed")
        job = _Job(work, writes, asyncio.get_running_loop().create_future())
        job.timer = job.future.get_loop().call_later(TIMEOUT_SECONDS, self._give_up, job)
        self._jobs.put(job)
        return job

    def _give_up(self, job: _Job) -> None:
        if not job.future.done():
            problem = f"the ledger at {self.place} did not answer in {TIMEOUT_SECONDS:g} s"
            job.future.set_exception(StorageError(problem))

    def _serve(self) -> None:
        while True:
            batch = [self._jobs.get()]
            batch += [self._jobs.get() for _ in range(self._jobs.qsize())]
            with self._busy:
                # Writes go first, so that a read sees every write handed over before it.
                if writes := [job for job in batch if job.writes]:
                    self._transact(writes)
                for job in batch:
                    if not job.writes:
                        self._run(job)
            for job in batch:
                with suppress(RuntimeError):  # its event loop has closed
                    job.future.get_loop().call_soon_threadsafe(self._finish, job)
            if batch[-1].work is sqlite3.Connection.close:
                return

    def _run(self, job: _Job) -> None:
        try:
            job.result = job.work(self._db)
        except Exception as error:
            job.error = error

    def _transact(self, jobs: list[_Job]) -> None:
        began = False
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                began = True
                for job in jobs:
                    job.result = job.work(self._db)
        except Exception as error:
            for job in jobs:
                if began and len(jobs) > 1:
                    self._transact([job])  # so that one bad job fails alone
                else:
                    job.error = error

    def _finish(self, job: _Job) -> None:
        if job.timer:
            job.timer.cancel()
        if job.future.done():
            return
        if job.error is None:
            job.future.set_result(job.result)
        else:
            failure = StorageError(f"cannot use the ledger at {self.place}: {job.error}")
            failure.__cause__ = job.error
            job.future.set_exception(failure)


class _GatewayLock:
    """A lock file that tells, for one `fstat`, whether gateways have overlapped in a folder.

    Each holds a shared lock on one file. One that finds it held makes it a byte long, and one that
    finds it free empties it. They arrive one at a time, inside a write transaction.
    """

    def __init__(self, data_dir: Path) -> None:
        self._file = os.open(data_dir / _LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        is_alone = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alone = True
            with suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_SH)
        os.ftruncate(self._file, 0 if is_alone else 1)

    def has_others(self) -> bool:
        return os.fstat(self._file).st_size > 0

    def release(self) -> None:
        os.close(self._file)


def is_served(data_dir: Path) -> bool:
    """Whether a gateway is running on this folder's database, where the system can tell."""
    if sys.platform != "win32":
        import fcntl

        with (
            suppress(FileNotFoundError, PermissionError),
            (data_dir / _LOCK_NAME).open("rb") as file,
        ):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


@contextmanager
def snapshot(data_dir: Path) -> Iterator[Sql]:
    """A data folder's database as it stands now. A running gateway is not disturbed."""
    path = data_dir / FILE_NAME
    no_ledger = StorageError(
        f"there is no ledger in {data_dir}. `tokenthrift serve` starts one;"
        " if yours is elsewhere, name its folder with --data-dir."
    )
    with _storage_errors(path):
        if not path.exists():
            raise no_ledger
        with closing(_connect(_read_only_uri(path))) as db:
            db.execute("BEGIN")
            if (found := _version(db, path)) == 0:
                raise no_ledger
            schema.refuse_older(found, path)
            yield db


@contextmanager
def _storage_errors(place: Path | str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise StorageError(f"cannot use the ledger at {place}: {cause}") from error


def _connect(target: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        target, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def _read_only_uri(path: Path) -> str:
    # Even a reader makes side files. Where it cannot, as in a backup, tell it to go without.
    archived = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return f"{path.resolve().as_uri()}?{'immutable=1' if archived else 'mode=ro'}"


def _version(db: sqlite3.Connection, place: Path | str) -> int:
    """The schema's version, which is 0 for an empty database. Refuses one that we cannot read."""
    application, found, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION_ID and (application or found or tables):
        raise StorageError(f"{place} is another program's database. Choose another data folder.")
    schema.refuse_newer(found, place)
    return int(found)


def _migrate(db: sqlite3.Connection, place: Path | str) -> None:
    db.execute("BEGIN IMMEDIATE")
    found = _version(db, place)
    if (reached := schema.migrate(db, found)) != found:
        db.execute(f"PRAGMA user_version = {reached}")
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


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
