"""Handing finished records to the store and to whoever watches them."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from proxy.gateway.monitor import Monitor
from proxy.http import Clock
from proxy.ledger.record import CallRecord
from proxy.settling.account import CallAccount
from proxy.storage.base import StorageError, Store

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.0


class Bookkeeper:
    def __init__(
        self, store: Store, clock: Clock, on_record: Callable[[CallRecord], None], monitor: Monitor
    ) -> None:
        self._store = store
        self._clock = clock
        self._on_record = on_record
        self._monitor = monitor
        self._commits: set[asyncio.Task[None]] = set()

    async def book(self, account: CallAccount, states: Mapping[bytes, bytes]) -> None:
        """Waits a short while for the commit, which goes on even if the caller is cancelled."""
        record = account.record
        commit = asyncio.create_task(self._commit(record, states))
        self._commits.add(commit)
        commit.add_done_callback(self._commits.discard)
        for lever in account.rested:
            log.warning("resting %s on %r: it has been losing money", lever, record.requested_model)
            self._monitor.lever_rested(lever, "loss")
        self._on_record(record)
        await asyncio.wait([commit], timeout=_PATIENCE_SECONDS)

    async def flush(self) -> None:
        await asyncio.gather(*self._commits)

    async def _commit(self, record: CallRecord, states: Mapping[bytes, bytes]) -> None:
        try:
            await self._store.commit([record], states, self._clock())
        except StorageError as error:
            log.error(
                "call %s ($%.6f) is not in the ledger: %s", record.id, record.actual_usd, error
            )
            self._monitor.storage_failed()
