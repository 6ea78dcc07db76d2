"""Calls that were sent upstream and are not yet in the ledger."""

from msgspec import Struct

BATCH_PREFIX = "batch-"
"""Starts the ID of each result of a Message Batch, and of the note that one is outstanding."""


class Unsettled(Struct, frozen=True, gc=False):
    """A call whose cost is not yet known, noted before it is sent and removed once recorded."""

    id: str
    at: float
    conversation: str = ""
    model: str = ""
    calls: int = 1
    """More than one for a gap: calls that could not even be noted, from `at` on.
    For a batch, the results that have yet to be read."""
