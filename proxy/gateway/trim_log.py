"""A conversation's trims in the store: numbered records, each committed before it is sent."""

import logging
from typing import NamedTuple

import msgspec
from lru import LRU

from proxy.gateway.monitor import Monitor
from proxy.prompt.blocks import salted_hash
from proxy.prompt.prompt import Prompt
from proxy.prompt.trims import ENCODER, Trim, log_key
from proxy.storage.base import RewriteRecord, StorageError
from proxy.storage.store import SqlStore

log = logging.getLogger(__name__)

_PAGE = 8
_TRUSTED_SECONDS = 3600
"""Then the records are read again, which tells the store that they are still in use."""


class _Log(NamedTuple):
    entries: tuple[Trim | None, ...] = ()
    """None for one that was withdrawn."""
    read_at: float = float("-inf")


class TrimLog:
    """Reads, appends and withdraws the trims of each conversation."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor
        self._logs: LRU[str, _Log] = LRU(5_000)

    async def read(self, prompt: Prompt, now: float) -> tuple[Trim, ...]:
        name = log_key(prompt)
        if name is None:
            return ()
        known = self._logs.get(name) or _Log()
        is_fresh = now - known.read_at < _TRUSTED_SECONDS
        if self._store.shared or not is_fresh:
            # Only the latest can have been withdrawn since.
            settled = known.entries[:-1] if is_fresh else ()
            try:
                entries = await self._entries(name, settled, now)
            except StorageError as error:
                self._failed(error)
                known = known._replace(entries=self._as_heard(name, known.entries))
            else:
                known = self._logs[name] = _Log(entries, known.read_at if is_fresh else now)
        return tuple(filter(None, known.entries))

    async def append(self, prompt: Prompt, trim: Trim, now: float) -> bool:
        """False if it could not be committed, or another request's trim took its place."""
        name = log_key(prompt)
        known = self._logs.get(name) if name else None
        if name is None or known is None:
            return False
        key = self._key(name, len(known.entries))
        record = RewriteRecord(ENCODER, detail=msgspec.msgpack.encode(trim))
        try:
            standing = (await self._store.claim_rewrites({key: record}, now))[key]
        except StorageError as error:
            self._failed(error)
            return False
        self._logs[name] = known._replace(entries=(*known.entries, _decoded(standing)))
        return standing == record

    async def withdraw(self, prompt: Prompt, trim: Trim) -> None:
        name = log_key(prompt)
        known = self._logs.get(name) if name else None
        if name is None or known is None or trim not in known.entries:
            return
        entries = tuple(None if entry == trim else entry for entry in known.entries)
        self._logs[name] = known._replace(entries=entries)
        try:
            await self._store.withdraw_rewrites([self._key(name, known.entries.index(trim))])
        except StorageError as error:
            self._failed(error)

    async def _entries(
        self, name: str, settled: tuple[Trim | None, ...], now: float
    ) -> tuple[Trim | None, ...]:
        entries = list(settled)
        while True:
            keys = [self._key(name, len(entries) + offset) for offset in range(_PAGE)]
            found = await self._store.find_rewrites(keys, now)
            entries += [_decoded(found[key]) for key in keys if key in found]
            if len(found) < _PAGE:
                return tuple(entries)

    def _as_heard(self, name: str, known: tuple[Trim | None, ...]) -> tuple[Trim | None, ...]:
        """With the trims that other nodes made before the database went away."""
        entries = list(known)
        while heard := self._store.recall_rewrites([self._key(name, len(entries))]):
            entries += map(_decoded, heard.values())
        return tuple(entries)

    def _key(self, name: str, number: int) -> bytes:
        return salted_hash(self._store.salt, f"trim\0{name}\0{number}")

    def _failed(self, error: StorageError) -> None:
        log.debug("making no new trims: %s", error)
        self._monitor.storage_failed()


def _decoded(record: RewriteRecord) -> Trim | None:
    return msgspec.msgpack.decode(record.detail, type=Trim) if record.encoder == ENCODER else None
