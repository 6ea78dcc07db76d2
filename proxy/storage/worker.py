"""The thread that owns a SQLite connection. Writes that arrive together share one transaction."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from proxy.storage.base import StorageError

T = TypeVar("T")

TIMEOUT_SECONDS = 10.0


@dataclass(slots=True)
class _Job:
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    timer: asyncio.TimerHandle | None = None


class SqliteThread:
    """Runs jobs on one connection. A job is done even if its caller stops waiting."""

    def __init__(self, db: sqlite3.Connection, place: str) -> None:
        self._db = db
        self._place = place
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._closing: _Job | None = None
        self._busy = threading.Lock()
        threading.Thread(target=self._serve, name="ledger", daemon=True).start()

    def read(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Runs outside any transaction, so it still works when the disk is full."""
        return self._submit(work, writes=False).future

    def write(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Runs `work` in a transaction. It may be run again after a rollback."""
        return self._submit(work, writes=True).future

    def copy_to(self, target: sqlite3.Connection) -> None:
        with self._busy:
            self._db.backup(target)

    async def aclose(self) -> None:
        """Finishes the jobs handed over so far."""
        if self._closing is None:
            self._closing = self._submit(sqlite3.Connection.close, writes=False)
        await asyncio.shield(self._closing.future)

    def _submit(self, work: Callable[[sqlite3.Connection], Any], *, writes: bool) -> _Job:
        if self._closing is not None:
            raise StorageError(f"the ledger at {self._place} is closed")
        job = _Job(work, writes, asyncio.get_running_loop().create_future())
        job.timer = job.future.get_loop().call_later(TIMEOUT_SECONDS, self._give_up, job)
        self._jobs.put(job)
        return job

    def _give_up(self, job: _Job) -> None:
        if not job.future.done():
            problem = f"the ledger at {self._place} did not answer in {TIMEOUT_SECONDS:g} s"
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
            failure = StorageError(f"cannot use the ledger at {self._place}: {job.error}")
            failure.__cause__ = job.error
            job.future.set_exception(failure)
