"""Calls that were sent upstream and have not been booked."""

from msgspec import Struct


class Unsettled(Struct, frozen=True, gc=False):
    """Noted before a call is sent, and removed when it is booked. Its cost is not known."""

    id: str
    at: float
    conversation: str = ""
    model: str = ""
    calls: int = 1
    """More than one for a gap: calls that could not even be noted, from `at` on."""
