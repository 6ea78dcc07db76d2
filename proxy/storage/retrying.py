"""Retrying database work through a short outage."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from proxy.storage.base import StorageError, UnreachableError
from proxy.storage.database import Database, Sql, T

GRACE_SECONDS = 10.0
"""A restart is worth waiting out: a request sent without its records can lose its thinking."""

_RETRY_SECONDS = 0.2


class RetryingDatabase:
    """A database whose `read` and `write` retry, but only at the start of an outage.

    Work in the background uses the `once` forms, and so finds out when the outage is over.
    All writes here can be repeated, and none needs to be serial.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._answered_at = time.monotonic()
        self._writes_failed: tuple[float, str] | None = None
        """Since when, and how."""

    @property
    def takes_writes(self) -> bool:
        return self._writes_failed is None

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._retrying(self.read_once, work)

    async def write(self, work: Callable[[Sql], T]) -> T:
        if (failed := self._writes_failed) and time.monotonic() - failed[0] > GRACE_SECONDS:
            raise StorageError(failed[1])
        return await self._retrying(self.write_once, work)

    async def read_once(self, work: Callable[[Sql], T]) -> T:
        result = await self._database.read(work)
        self._answered_at = time.monotonic()
        return result

    async def write_once(self, work: Callable[[Sql], T]) -> T:
        started = time.monotonic()
        try:
            result = await self._database.write(work, serial=False)
        except StorageError as error:
            self._writes_failed = self._writes_failed or (started, str(error))
            raise
        self._answered_at, self._writes_failed = time.monotonic(), None
        return result

    async def _retrying(
        self, attempt: Callable[[Callable[[Sql], T]], Awaitable[T]], work: Callable[[Sql], T]
    ) -> T:
        deadline = self._answered_at + GRACE_SECONDS
        while True:
            try:
                return await attempt(work)
            except UnreachableError:
                if time.monotonic() + _RETRY_SECONDS > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
