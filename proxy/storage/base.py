"""The errors and values that pass between the gateway and its database."""

from typing import NamedTuple

from msgspec import Struct

from proxy.ledger.record import CallRecord


class StorageError(Exception):
    """The database cannot be used. The message names the cause and the place."""


class UnreachableError(StorageError):
    """The database's server is away, and may be back in a moment."""


class UnbookableError(StorageError):
    """A record cannot be stored, and trying again will not help."""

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


UNCHANGED = RewriteRecord()
