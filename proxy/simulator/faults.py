"""Ways to make the provider misbehave."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

_Count = Annotated[int, Meta(ge=0)]
_Seconds = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """Applies to the next `count` requests to `/v1/messages`, or only those that name `model`."""

    model: str | None = None
    count: Annotated[int, Meta(ge=1)] = 1

    status: Annotated[int, Meta(ge=400, le=599)] | None = None
    """Answer with this error. With `error_after`, it only chooses the event's type (529)."""
    message: str = "Simulated failure"
    headers: Mapping[str, str] = field(default_factory=dict)
    """Added to the reply, whether or not it is an error."""

    hang: bool = False
    """Never send headers."""
    delay: _Seconds = 0.0
    """Real seconds before the headers."""

    cut_after: _Count | None = None
    """Drop the connection after this many events. An unstreamed body is cut half-way."""
    end_after: _Count | None = None
    """End the stream cleanly after this many events, without `message_stop`."""
    error_after: _Count | None = None
    """Send an `error` event after this many events. An unstreamed request gets the status."""
    stall_after: _Count | None = None
    """Go silent after this many events."""
    pace: _Seconds = 0.0
    """Real seconds between events."""
    pings: bool = False
    """Send a `ping` after every event. Pings are not counted as events."""


NO_FAULT = Fault()


class Faults:
    def __init__(self) -> None:
        self._pending: list[tuple[Fault, int]] = []

    def add(self, fault: Fault) -> None:
        self._pending.append((fault, fault.count))

    def take(self, model: str) -> Fault:
        for index, (fault, remaining) in enumerate(self._pending):
            if fault.model in (None, model):
                self._pending[index : index + 1] = [(fault, remaining - 1)] if remaining > 1 else []
                return fault
        return NO_FAULT
