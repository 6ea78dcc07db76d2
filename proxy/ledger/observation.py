"""What one request shows about its conversation's context. Tokens are as billed."""

from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple

Reason = Literal["window_full", "repeated_error"]


class Work(Struct, array_like=True, omit_defaults=True, gc=False):
    """Counts over tool rounds. A round is one answer's tool calls, with their results."""

    rounds: int = 0
    calls: int = 0
    reads: int = 0
    rereads: int = 0
    errors: int = 0
    blind_retries: int = 0
    recovered: int = 0
    unrecovered: int = 0

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def measures(self) -> dict[str, float | None]:
        """The rates by name, each None where there is nothing to divide by."""
        fractions = {
            "tool_error_rate": (self.errors, self.calls),
            "recovery_rate": (self.recovered, self.recovered + self.unrecovered),
            "blind_retry_rate": (self.blind_retries, self.errors),
            "tools_per_round": (self.calls, self.rounds),
            "reread_share": (self.rereads, self.reads),
        }
        return {name: part / whole if whole else None for name, (part, whole) in fractions.items()}


class Parts(Struct, array_like=True, gc=False):
    """A prompt's tokens by part. The parts do not overlap."""

    system: int = 0
    schemas: int = 0
    results: int = 0
    repeats: int = 0
    dialogue: int = 0


class ToolUse(Struct, array_like=True, omit_defaults=True, gc=False):
    tool: str
    tokens: int
    """Of the call and its result."""
    failed: bool = False
    access: Literal["", "read", "reread", "edit"] = ""
    file: bytes = b""
    """A salted hash of the path."""
    path: str = ""
    """Empty unless capture is on."""
    was_counted: bool = False
    """The call is in an earlier request's `called`, so its result adds only cost and errors."""


class Debt(Struct, array_like=True, gc=False):
    """Context debt: tokens that an earlier conversation had, and their cost in this prompt."""

    file_tokens: int = 0
    text_tokens: int = 0
    file_usd: float = 0.0
    text_usd: float = 0.0


class Observation(Struct, omit_defaults=True, gc=False):
    window: int
    """The client's for the requested model, or 0 if that is not known."""
    parts: Parts
    """Adding up to the prompt's untrimmed size."""
    stand_in: str = ""
    """Where records from before `CallRecord.stand_in` have it."""
    opens: bool = False
    """A person's new conversation: not a subagent's, and not one that follows a compaction."""
    user_turn: bool = False
    toolset: bytes = b""
    schemas: tuple[tuple[str, int], ...] = ()
    """Each tool's name and estimated size. Only the day's first use of a toolset lists them."""
    schemas_usd: float = 0.0
    uses: tuple[ToolUse, ...] = ()
    """The results that this request brought."""
    called: tuple[str, ...] = ()
    """The tool of each call that this request's reply made."""
    usd_per_new_token: float = 0.0
    work: Work | None = None
    before_compaction: Work | None = None
    """On the first request after one: the rounds that led up to it, which may be none."""
    after_compaction: bool = False
    """`work` is one of the first rounds after a compaction."""
    debt: Debt | None = None
    advice: tuple[Reason, ...] = ()
    unsplit_usd: float = 0.0
    """An estimate of the saving, had text shared with recent requests been a block of its own."""
    budget_usd: tuple[tuple[int, float], ...] = ()
    """Context budgets in tokens, each with the estimated saving had the client compacted at it."""

    @property
    def size(self) -> int:
        return sum(astuple(self.parts))
