"""The store's records of rewrites, trims and effort messages, for callers that cannot fail."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

from proxy.gateway.monitor import Monitor
from proxy.prompt.blocks import salted_hash
from proxy.storage.base import UNCHANGED, RewriteRecord, StorageError
from proxy.storage.store import SqlStore

log = logging.getLogger(__name__)

TRUSTED_SECONDS = 3600
"""Then a record is looked up again, which tells the store that it is still in use."""


class Found(NamedTuple):
    records: dict[bytes, RewriteRecord]
    is_complete: bool
    """False if the database could not be asked, so that these are only what memory holds."""


class EditRecords:
    """Finds, commits and withdraws records, and falls back on memory during an outage."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor

    @property
    def shared(self) -> bool:
        return self._store.shared

    def hash(self, text: str) -> bytes:
        return salted_hash(self._store.salt, text)

    async def find(self, keys: Collection[bytes], now: float) -> Found:
        try:
            return Found(await self._store.find_rewrites(keys, now), True)
        except StorageError as error:
            self._failed(error)
            return Found(self._store.recall_rewrites(keys), False)

    async def claim(
        self,
        proposed: Mapping[bytes, RewriteRecord],
        now: float,
        otherwise: Mapping[bytes, RewriteRecord] | None = None,
    ) -> dict[bytes, RewriteRecord]:
        """What must be sent for each key: the first record that anyone made for it.

        If nothing can be committed, that is its record in `otherwise`, or else no change.
        """
        fallbacks = dict.fromkeys(proposed, UNCHANGED) | dict(otherwise or {})
        try:
            return await self._store.claim_rewrites(proposed, now, fallbacks)
        except StorageError as error:
            self._failed(error)
            return fallbacks | self._store.recall_rewrites(proposed)

    async def note(self, records: Mapping[bytes, RewriteRecord], now: float) -> None:
        """Records what is sent in any case, without waiting for the database."""
        await self._store.note_rewrites(records, now)

    async def withdraw(self, keys: Collection[bytes]) -> None:
        try:
            await self._store.withdraw_rewrites(keys)
        except StorageError as error:
            self._failed(error)

    def _failed(self, error: StorageError) -> None:
        log.debug("making no new edits: %s", error)
        self._monitor.storage_failed()
