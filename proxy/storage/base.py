"""The interface between the gateway and its database."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from proxy.ledger.record import CallRecord
from proxy.storage.database import Database


class StorageError(Exception):
    """The database cannot be used. The message names the cause and the place."""


class UnreachableError(StorageError):
    """The database's server is away, and may be back in a moment."""


class RewriteRecord(Struct, frozen=True):
    """The form in which a block went upstream. It holds no text."""

    encoder: str = ""
    """The encoder's name and version, or empty for a block that was left as it came."""
    output_hash: bytes = b""
    detail: bytes = b""
    """For a trim: hashes of the blocks that it names, in the encoder's own format."""


class Store(Protocol):
    """Every method returns only once its writes would survive `kill -9`."""

    @property
    def salt(self) -> bytes:
        """32 random bytes, made with the database and never changed."""
        ...

    @property
    def shared(self) -> bool:
        """Whether another process may write, so that memory can be stale. It can turn true."""
        ...

    @property
    def database(self) -> Database:
        """For features with tables of their own."""
        ...

    async def find_rewrites(
        self, keys: Collection[bytes], now: float
    ) -> dict[bytes, RewriteRecord]:
        """The records that exist, each noted as still in use."""
        ...

    async def claim_rewrites(
        self, proposed: Mapping[bytes, RewriteRecord], now: float
    ) -> dict[bytes, RewriteRecord]:
        """Record those that are new, and return what stands for every key: the first writer's."""
        ...

    async def withdraw_rewrites(self, keys: Collection[bytes]) -> None:
        """Turn these records into decisions to leave the block as it came."""
        ...

    async def load_state(self, key: bytes) -> bytes | None:
        """Planner state, which is opaque here and carries its own version."""
        ...

    async def commit(
        self, records: Sequence[CallRecord], states: Mapping[bytes, bytes], now: float
    ) -> None:
        """Book calls and replace states, all or nothing. An ID is booked at most once."""
        ...

    async def aclose(self) -> None: ...
