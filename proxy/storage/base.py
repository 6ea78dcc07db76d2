"""The interface between the gateway and its database."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import Unsettled
from proxy.storage.database import Database

if TYPE_CHECKING:
    from proxy.storage.spool import Spool


class StorageError(Exception):
    """The database cannot be used. The message names the cause and the place."""


class UnreachableError(StorageError):
    """The database's server is away, and may be back in a moment."""


class UnbookableError(StorageError):
    """Trying again will not help."""

    def __init__(self, record: CallRecord, cause: Exception) -> None:
        super().__init__(f"cannot book call {record.id!r}: {cause}")
        self.record = record


class State(NamedTuple):
    data: bytes
    progress: int = 0
    """A state never replaces one that had got further."""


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

    @property
    def spool(self) -> "Spool | None":
        """None if nothing outlives the process anyway."""
        ...

    async def find_rewrites(
        self, keys: Collection[bytes], now: float
    ) -> dict[bytes, RewriteRecord]:
        """The records that exist, each noted as still in use."""
        ...

    def recall_rewrites(self, keys: Collection[bytes]) -> dict[bytes, RewriteRecord]:
        """For when `find_rewrites` fails: the records that this process has heard of."""
        ...

    async def claim_rewrites(
        self, proposed: Mapping[bytes, RewriteRecord], now: float
    ) -> dict[bytes, RewriteRecord]:
        """Record those that are new, and return what stands for every key: the first writer's.

        If it fails, send the blocks as they came: that is what the store will come to say.
        """
        ...

    async def withdraw_rewrites(self, keys: Collection[bytes]) -> None:
        """Turn these records into decisions to leave the block as it came."""
        ...

    async def load_states(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Planner state, which is opaque here and carries its own version."""
        ...

    async def merge_states(
        self, merges: Mapping[bytes, Callable[[bytes | None], bytes]], now: float
    ) -> dict[bytes, bytes]:
        """Replace each state with what its function makes of it, while no other merge runs."""
        ...

    async def is_being_served(self, conversation: str, model: str, after: float) -> bool:
        """Whether a call that began after that time has yet to be booked."""
        ...

    async def commit(
        self,
        records: Sequence[CallRecord],
        states: Mapping[bytes, State],
        now: float,
        sent: Sequence[Unsettled] = (),
    ) -> None:
        """Note calls, book calls and save states, all or nothing. An ID is booked at most once."""
        ...

    async def catch_up(self) -> None:
        """Make up for failed writes, and hear of other nodes' records. Call it often."""
        ...

    async def aclose(self) -> None: ...
