"""The database for one machine: a SQLite file in the data folder."""

import asyncio
import logging
import os
import queue
import sqlite3
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from proxy.storage import sqlite_file
from proxy.storage.base import StorageError
from proxy.storage.database import Sql, T
from proxy.storage.sqlite_errors import explained, has_no_room, storage_errors
from proxy.storage.sqlite_file import BUSY_SECONDS, FILE_NAME, MEMORY, snapshot

__all__ = ["BUSY_SECONDS", "FILE_NAME", "SqliteDatabase", "is_served", "snapshot"]

log = logging.getLogger(__name__)

_LOCK_NAME = "gateways.lock"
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
    waiting. Several processes may open the same folder. One in memory never waits for a disk, and
    so does each job at once, with no thread.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        path: Path | None,
        lock: "_GatewayLock | None" = None,
        *,
        needs_room: bool = False,
        is_on_disk: bool = True,
    ) -> None:
        """With `needs_room`, `db` is only read, until the disk has room to open the file."""
        self.place = str(path or MEMORY)
        self._path = path
        self._lock = lock
        self._db = db
        self._needs_room = needs_room
        self._is_on_disk = is_on_disk
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._closing: _Job | None = None
        self._busy = threading.Lock()
        if path is not None:
            threading.Thread(target=self._serve, name="ledger", daemon=True).start()

    @classmethod
    def open(cls, data_dir: Path, *, as_gateway: bool) -> Self:
        """Creates or updates the file. A gateway can start without that on a full disk."""
        path = data_dir / FILE_NAME
        with storage_errors(path):
            try:
                with sqlite_file.opened_to_write(path) as db:
                    lock = _GatewayLock(data_dir) if as_gateway else None
            except (sqlite3.Error, OSError) as error:
                may_wait = as_gateway and has_no_room(error) and data_dir.is_dir()
                if not (readable := sqlite_file.without_room(path) if may_wait else None):
                    raise
                log.error("serving without writing to the ledger: %s", explained(error, path))
                return cls(readable[0], path, needs_room=True, is_on_disk=readable[1])
        return cls(db, path, lock)

    @classmethod
    def in_memory(cls) -> Self:
        return cls(sqlite_file.in_memory(), None)

    @property
    def shared(self) -> bool:
        return self._lock.has_others() if self._lock else self._path is not None

    def read(self, work: Callable[[Sql], T]) -> Awaitable[T]:
        return self._submit(work, writes=False).future

    def write(self, work: Callable[[Sql], T], *, serial: bool = True) -> Awaitable[T]:
        return self._submit(work, writes=True).future

    @contextmanager
    def snapshot(self) -> Iterator[Sql]:
        if self._path is not None and self._is_on_disk:
            with snapshot(self._path.parent) as db:
                yield db
        else:
            with storage_errors(MEMORY), closing(sqlite_file.connect(MEMORY)) as copy:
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
        if self._path is None:
            self._do([job])
            self._finish(job)
        else:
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
            self._do(batch)
            for job in batch:
                with suppress(RuntimeError):  # its event loop has closed
                    job.future.get_loop().call_soon_threadsafe(self._finish, job)
            if batch[-1].work is sqlite3.Connection.close:
                return

    def _do(self, batch: list[_Job]) -> None:
        with self._busy:
            # Writes go first, so that a read sees every write handed over before it.
            writes = [job for job in batch if job.writes]
            if self._needs_room and (error := self._open_to_write()):
                for job in writes:
                    job.error = error
            elif writes:
                self._transact(writes)
            for job in batch:
                if not job.writes:
                    self._run(job)

    def _open_to_write(self) -> Exception | None:
        """Returns why it still cannot."""
        assert self._path is not None
        try:
            with sqlite_file.opened_to_write(self._path) as db:
                lock = _GatewayLock(self._path.parent)
        except Exception as error:
            return error
        self._db.close()
        self._db, self._lock, self._needs_room, self._is_on_disk = db, lock, False, True
        return None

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
            failure = explained(job.error, self.place)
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
