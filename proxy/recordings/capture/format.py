"""The lines of a capture file. A bundle has the same, and the ledger's records.

Text is kept in numbered parts, each written once to a file and before any line that names it. So
every file can be read, or deleted, on its own.
"""

from typing import NamedTuple

from msgspec import Raw, Struct

from proxy.planning.context import Evidence
from proxy.planning.state import Choices, Entry, View
from proxy.prompt.clients import SESSION_HEADERS, Purpose
from proxy.prompt.efforts import EffortChange
from proxy.prompt.trims import Trim

VERSION = 1


class Header(Struct, tag="tokenthrift-capture"):
    version: int
    days: int = 0
    """How long the file is to be kept, from the end of the day in its name."""


class BundleHeader(Struct, tag="tokenthrift-bundle"):
    version: int
    tokenthrift: str = ""
    """The version that exported it."""
    conversations: list[str] = []
    requests: int = 0
    records: int = 0


class Part(Struct, tag="part"):
    number: int
    pieces: list[str | int]
    """Text, and the numbers of earlier parts that are nothing but text."""


class Body(Struct):
    """A request's exact bytes: `before`, then `messages` with commas between, then `after`."""

    before: list[int]
    messages: list[int]
    after: list[int]


class PackedRules(Struct, frozen=True, omit_defaults=True):
    name: str
    revision: str
    effective: int
    classifier: int | None = None


class CapturedAttempt(Struct, omit_defaults=True):
    """One upstream call."""

    id: str
    """Of its ledger record."""
    at: float
    status: int
    sent: Body
    betas: str = ""
    error: str = ""
    routing_barred: bool = False
    """As it is for a while after overloads."""
    shared_end: int | None = None
    reuse_chance: float = 0.0
    dropped_blocks: int = 0
    """With the two before it: what the tenant's other requests said of this one's prefixes."""


class Call(Struct, tag="call", omit_defaults=True):
    """One client request."""

    at: float
    status: int
    headers: dict[str, str]
    received: Body
    reply: int | None = None
    conversation: str = ""
    role: str = "main"
    attempts: list[CapturedAttempt] = []
    rules: PackedRules | None = None
    state: Raw = Raw(b"null")
    """A `Checkpoint`, unless the request went through unread."""
    blanked: bool = False
    """A credential was taken out of the prompt, so it is not quite the one that was planned."""
    subscription: bool | None = None
    """As it was booked. None in older captures, where an `oauth-` beta was taken to show it."""

    @property
    def session(self) -> str:
        return next((self.headers[name] for name in SESSION_HEADERS if name in self.headers), "")


class Record(Struct, tag="record"):
    record: Raw
    """A `CallRecord`."""


class Cached(NamedTuple):
    view: View
    model: str
    entry: Entry


class Encoded(NamedTuple):
    """A payload that an earlier request had re-encoded."""

    block: int
    span: tuple[int, int]
    encoder: str
    tokens_saved: int


class Checkpoint(Struct, omit_defaults=True):
    """What the planner knew of one request, beyond the request and the rules. It holds no text."""

    arrived: float
    tenant: Raw
    conversation: Raw
    """Both as they stood on arrival, and so already in JSON."""
    answered_by: str
    subscription: bool
    """The caller may have been on one."""
    ceiling: tuple[int, str] | None
    cached: list[Cached] = []
    """The shadow cache's entries that were looked at, as they were found."""
    encoded: list[Encoded] = []
    trims: list[Trim] = []
    efforts: list[EffortChange] = []
    choices: Choices | None = None
    purpose: Purpose | None = None
    """Given for a fork, which only its conversation shows to be one."""
    evidence: Evidence | None = None
