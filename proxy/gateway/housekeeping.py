"""What a gateway does for its store between requests."""

import asyncio
import itertools
from contextlib import suppress

from proxy.gateway.ledger_writer import LedgerWriter
from proxy.gateway.monitor import Monitor
from proxy.gateway.tenants import Tenants
from proxy.http import Clock
from proxy.storage.base import StorageError
from proxy.storage.store import SqlStore

TICK_SECONDS = 0.2
"""Also the longest that a node goes without hearing of another's rewrite."""
_TICKS_PER_ROUND = 25


class Housekeeping:
    """The background task that keeps this process in step with the store."""

    def __init__(
        self,
        store: SqlStore,
        ledger_writer: LedgerWriter,
        tenants: Tenants,
        clock: Clock,
        monitor: Monitor,
    ) -> None:
        self._store = store
        self._ledger_writer = ledger_writer
        self._tenants = tenants
        self._clock = clock
        self._monitor = monitor

    async def run(self) -> None:
        await asyncio.gather(self._tick(), self._share_losses())

    async def _share_losses(self) -> None:
        while await self._tenants.merge_is_urgent.wait():
            try:
                await self._tenants.merge(self._clock())
            except StorageError:
                self._monitor.storage_failed()

    async def _tick(self) -> None:
        for tick in itertools.count():
            try:
                await self._store.catch_up()
                if tick % _TICKS_PER_ROUND == 0:
                    self._ledger_writer.look_for_spooled()
                    await self._tenants.merge(self._clock())
            except StorageError:
                self._monitor.storage_failed()
            await asyncio.sleep(TICK_SECONDS)

    async def finish(self) -> None:
        await self._ledger_writer.flush()
        with suppress(StorageError):
            await self._store.catch_up()
            await self._tenants.merge(self._clock())
