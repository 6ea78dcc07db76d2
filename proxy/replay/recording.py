"""What every reader produces, whatever format it reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from proxy.ledger.record import Usage
from proxy.planning.state import Tenant

Format = Literal["transcript", "capture", "conversation", "timing"]
ClientCache = Literal["none", "5m", "1h"]

SESSION_HEADER = "x-tokenthrift-session"
PROJECT_HEADER = "x-tokenthrift-project"
MAX_TOKENS = b',"max_tokens":64000'
ASSUMED_GAP_SECONDS = 10.0
"""Between two requests whose times were not recorded."""


class Message:
    """A message whose blocks stay the JSON that was recorded. It is encoded once."""

    __slots__ = ("blocks", "extra_fields", "json", "role")

    def __init__(self, role: str, blocks: Sequence[bytes], extra_fields: bytes = b"") -> None:
        self.role = role
        self.blocks = blocks
        self.extra_fields = extra_fields
        self.json = self.json_with(blocks)

    def json_with(self, blocks: Sequence[bytes]) -> bytes:
        role = msgspec.json.encode(self.role)
        return b'{"role":%b,"content":[%b]%b}' % (role, b",".join(blocks), self.extra_fields)


@dataclass(frozen=True, slots=True)
class Prompt:
    system: Sequence[bytes]
    messages: Sequence[Message]
    fields: bytes = MAX_TOKENS
    """The body's other members, each after a comma."""


@dataclass(frozen=True, slots=True)
class Answer:
    blocks: Sequence[bytes]
    stop_reason: str
    output_tokens: int = 0
    """As recorded. Clients often log a placeholder, so the visible answer is the floor."""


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


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation. Its requests are built when they are played, and not kept."""

    id: str
    source: str
    format: Format
    times: Sequence[float]
    """The `at` of every exchange, in order. Never empty."""
    exchanges: Callable[[], Iterator[Exchange]] = field(repr=False)
    times_assumed: bool = False

    @property
    def dated(self) -> bool:
        return self.format in ("transcript", "capture")
