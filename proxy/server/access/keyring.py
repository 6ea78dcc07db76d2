"""The issued keys, kept in memory so that no request waits for the database."""

import asyncio
import hashlib
import logging
import secrets
import time
from functools import partial

from proxy.http import Clock
from proxy.ledger.period import timestamp
from proxy.storage.base import StorageError
from proxy.storage.database import Database
from proxy.storage.keys import Key, keys_since

log = logging.getLogger(__name__)

PREFIX = "sk-thrift-"
POLL_SECONDS = 0.5


def new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def digest_of(secret: str) -> bytes:
    """A key's hash. With 192 random bits in the key, it need not be slow or salted."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class Keyring:
    def __init__(self, database: Database, clock: Clock = time.time) -> None:
        self.is_stale = False
        """The last look at the database failed."""
        self._database = database
        self._clock = clock
        self._keys: dict[bytes, Key] = {}
        self._revision = 0
        self._next_refresh = asyncio.Event()

    def get(self, secret: str) -> Key | None:
        """The key for a secret, even if it is revoked or has expired."""
        return self._keys.get(digest_of(secret))

    def refusal(self, key: Key) -> str:
        """Why a key no longer works, or nothing if it does."""
        if key.revoked_at is not None:
            return f"the key {key.name} has been revoked"
        if key.expires_at is not None and self._clock() >= key.expires_at:
            expired = f"the key {key.name} expired at {timestamp(key.expires_at)}"
            return f"{expired}. Ask the gateway's operator for a new one"
        return ""

    async def find(self, secret: str) -> Key | None:
        """Like `get`, but waits for the next poll if need be, so a new key works at once."""
        if self.get(secret) is None and not self.is_stale:
            await self._next_refresh.wait()
        return self.get(secret)

    async def refresh(self) -> None:
        """Reads the keys that changed in the database. Raises `StorageError`."""
        done, self._next_refresh = self._next_refresh, asyncio.Event()
        try:
            keys, revision = await self._database.read(partial(keys_since, revision=self._revision))
            if revision > self._revision:
                self._keys |= {key.digest: key for key in keys}
                self._revision = revision
            self.is_stale = False
        finally:
            done.set()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.refresh()
            except StorageError as error:
                if not self.is_stale:
                    log.error("keys stay as they were last read: %s", error)
                self.is_stale = True
