"""An API call as a client's own log shows it, and what its `usage` shows of the cache."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.ledger.record import MissCause, Usage
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.usage import RecordedUsage
from proxy.recordings.replay.recording import CacheEvent, CallKind, ClientCache, RecordedMiss

NOT_RECORDED = "(not recorded)"

_SMALLEST_MISS = 1024
_DIAGNOSED: dict[str, MissCause] = {
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "history_changed",
}


class Head(NamedTuple):
    """A request's system prompt and tools."""

    system: tuple[bytes, ...]
    tools: tuple[bytes, ...]


@dataclass(slots=True, eq=False)
class LoggedCall:
    """One request and its answer. Its prompt is that of `previous`, that answer, and `turn`."""

    id: str
    """Of the answer's first line, which is unique where message IDs are not."""
    session: str
    agent: str
    at: float | None
    model: str
    previous: "LoggedCall | None"
    turn: list[bytes]
    answer: list[bytes] = field(default_factory=list)
    kind: CallKind = "step"
    is_assumed: bool = False
    """The client made this call without logging it."""
    answered_at: float | None = None
    stop_reason: str | None = None
    thinking_tokens: int | None = None
    """None for an answer without thinking. Often the log shows only that there was some."""
    billed: RecordedUsage | None = None
    usage: Usage | None = None
    """Of the prompt as it was sent, and the model's own output."""
    head: Head | None = None
    client_cache: ClientCache | None = None
    """Where the log says what the client asked for."""
    is_relayed: bool = False
    """It went through a gateway, so its cache figures may not be the client's own doing."""
    diagnosis: str = ""
    """The provider's `cache_miss_reason`."""
    reply_id: tuple[str, str] = ("", "")
    """The message ID and the request ID."""

    @property
    def awaited(self) -> list[str]:
        """The IDs of the tool calls in its answer."""
        return [each.id for each in map(blocks.peek, self.answer) if each.type == "tool_use"]

    @property
    def fingerprint(self) -> int:
        """Equal for a call and its copy in another log. A relay may give all answers one ID."""
        size = self.usage.prompt if self.usage else 0
        return hash((self.reply_id, size, *self.turn, *self.answer[:1]))


def turn_after(
    previous: LoggedCall | None, results: Mapping[str, bytes], said: Iterable[bytes]
) -> list[bytes]:
    return list(_turn(previous, results, said)) or [blocks.text_block(NOT_RECORDED)]


def _turn(
    previous: LoggedCall | None, results: Mapping[str, bytes], said: Iterable[bytes]
) -> Iterator[bytes]:
    """Every tool call's result, which the API wants first, and then the rest."""
    for call_id in previous.awaited if previous else ():
        yield results.get(call_id) or blocks.tool_result(call_id, NOT_RECORDED)
    yield from (block for block in said if not blocks.peek(block).tool_use_id)


def miss_of(call: LoggedCall, lifetime: ClientCache) -> RecordedMiss | None:
    """How much a call did not read of what the one before it had cached, and why."""
    previous = call.previous
    if call.is_relayed or not (previous and previous.usage and call.usage):
        return None
    cached = previous.usage.cache_read + previous.usage.cache_write
    tokens = min(cached, call.usage.prompt) - call.usage.cache_read
    if tokens < _SMALLEST_MISS:
        return None
    if call.model != previous.model:
        return RecordedMiss("model_changed", tokens)
    if cause := _DIAGNOSED.get(call.diagnosis):
        return RecordedMiss(cause, tokens)
    return RecordedMiss("expired" if _is_late(call, lifetime) else "unexplained", tokens)


def event_of(call: LoggedCall, miss: RecordedMiss | None, lifetime: ClientCache) -> CacheEvent:
    if call.previous is None:
        return "opening"
    if miss and miss.cause in ("expired", "model_changed"):
        return "cold"
    if miss:
        return "changed"
    return "outlived" if _is_late(call, lifetime) and not call.is_relayed else "none"


def _is_late(call: LoggedCall, lifetime: ClientCache) -> bool:
    before = call.previous.at if call.previous else None
    seconds = ONE_HOUR if lifetime == "1h" else FIVE_MINUTES
    return before is not None and call.at is not None and call.at - before >= seconds
