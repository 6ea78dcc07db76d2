"""What every reader produces, whatever format it reads, and the order in which it is played."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from proxy.ledger.record import MissCause, Usage
from proxy.planning.state import Tenant
from proxy.recordings.replay.formats.usage import ClientCache as ClientCache
from proxy.recordings.replay.formats.usage import RecordedUsage

Format = Literal["transcript", "codex", "capture", "conversation", "timing"]
CallKind = Literal["step", "fork", "compaction"]
CacheEvent = Literal["none", "opening", "cold", "changed", "outlived"]
"""What recorded usage shows: how much of a first request was warm; that the conversation had left
the cache; that the client changed its prompt; or that an entry was read after its lifetime."""

SESSION_HEADER = "x-tokenthrift-session"
PROJECT_HEADER = "x-tokenthrift-project"
MAX_TOKENS = b',"max_tokens":64000'
ASSUMED_GAP_SECONDS = 10.0
"""Between two requests whose times were not recorded."""

SECONDS_BETWEEN_UNDATED = 2 * 24 * 3600.0
"""Long enough for the last keep-alive to be sent and for the cache to go cold."""
_UNDATED_START = 946_684_800.0  # 2000-01-01, which nobody will take for a real date.


@dataclass(eq=False)
class Message:
    """A message whose blocks stay the JSON that was recorded. It is encoded once."""

    role: str
    blocks: Sequence[bytes]
    extra_fields: bytes = b""
    answer_id: str = ""
    thinking_tokens: int = 0
    """Thinking is added when it is played, signed for the model that gave `answer_id`."""

    def __post_init__(self) -> None:
        self.json = self.json_with(self.blocks)

    def json_with(self, blocks: Sequence[bytes]) -> bytes:
        role = msgspec.json.encode(self.role)
        return b'{"role":%b,"content":[%b]%b}' % (role, b",".join(blocks), self.extra_fields)


@dataclass(frozen=True, slots=True)
class Prompt:
    system: Sequence[bytes]
    messages: Sequence[Message]
    fields: bytes = MAX_TOKENS
    """The body's other members, each after a comma."""
    system_markers: int = 1
    """How many of the last system blocks a caching client marks."""


@dataclass(frozen=True, slots=True)
class Answer:
    blocks: Sequence[bytes]
    stop_reason: str
    output_tokens: int = 0
    """As recorded. Clients often log a placeholder, so the visible answer is the floor."""
    id: str = ""
    thinking_tokens: int = 0
    is_estimated: bool = False
    """Its logged count was a placeholder, and `output_tokens` is from its text."""


class Calibration(NamedTuple):
    """For a request that was sized from its recorded usage. Counts are the simulator's own."""

    scale: float
    """The tokens that a current model bills for each of them."""
    head_tokens: int
    """In the tools and the system prompt."""
    cache_read: int | None
    cache_event: CacheEvent


class RecordedMiss(NamedTuple):
    cause: MissCause
    tokens: int


@dataclass(frozen=True, slots=True)
class Exchange:
    at: float
    """Seconds since the epoch in a dated recording, and from any origin in the others."""
    model: str
    prompt: Prompt
    answer: Answer
    headers: Mapping[str, str]
    client_cache: ClientCache | None
    """The markers that the client set, or None if they are in the prompt already."""
    usage: Usage | None = None
    """What the provider reported at the time."""
    learned: Tenant | None = None
    """What the gateway had learned by then, where a bundle says so."""
    billed: RecordedUsage | None = None
    """All that the call was billed for, if that was on `model` and at its list prices."""
    kind: CallKind = "step"
    is_assumed: bool = False
    """The client made this call without logging it."""
    calibration: Calibration | None = None
    miss: RecordedMiss | None = None
    is_relayed: bool = False
    """It was recorded behind a gateway."""
    subscription: bool = False


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation. Its requests are built when they are played, and not kept.

    It is pickled for other processes, so `exchanges` cannot be a lambda or a closure.
    """

    id: str
    source: str
    format: Format
    times: Sequence[float]
    """The `at` of every exchange, in order. Never empty."""
    exchanges: Callable[[], Iterator[Exchange]] = field(repr=False)
    times_assumed: bool = False

    @property
    def dated(self) -> bool:
        return self.format in ("transcript", "codex", "capture")


class Turn(NamedTuple):
    at: float
    recording: Recording
    number: int
    exchange: Exchange


def timeline(recordings: Sequence[Recording]) -> Iterator[Turn]:
    """Dated recordings interleave as they did. The others follow, one at a time."""
    end = _UNDATED_START
    for turn in _interleave([recording for recording in recordings if recording.dated]):
        end = turn.at
        yield turn
    for recording in recordings:
        if not recording.dated:
            shift = end // 1 + SECONDS_BETWEEN_UNDATED - recording.times[0]
            for turn in _turns(recording, shift):
                end = turn.at
                yield turn


def _turns(recording: Recording, shift: float = 0.0) -> Iterator[Turn]:
    for number, exchange in enumerate(recording.exchanges()):
        yield Turn(exchange.at + shift, recording, number, exchange)


def _interleave(recordings: Sequence[Recording]) -> Iterator[Turn]:
    """Like `heapq.merge`, but a recording is opened only when the clock reaches it."""
    heap: list[tuple[float, int, Turn | None, Iterator[Turn]]] = [
        (recording.times[0], order, None, _turns(recording))
        for order, recording in enumerate(recordings)
    ]
    heapq.heapify(heap)
    while heap:
        _, order, turn, rest = heapq.heappop(heap)
        if turn:
            yield turn
        if following := next(rest, None):
            heapq.heappush(heap, (following.at, order, following, rest))
