"""What is remembered of a conversation and of a project. It is stored, and holds no text."""

from msgspec import Struct

from proxy.ledger.observation import Work

COMPARED_ROUNDS = 20
"""On each side of a compaction."""
MARK_SIZE = 4

_MAX_MARKS = 2048


def with_mark(marks: bytes, mark: bytes) -> bytes:
    """Sets of short hashes are kept end to end, which costs nothing to store. The oldest go."""
    return marks if mark in marks else marks[-(_MAX_MARKS - 1) * MARK_SIZE :] + mark


class Failure(Struct, array_like=True, frozen=True, gc=False):
    """A failed call whose tool has not worked since."""

    tool: str
    call: bytes
    rounds_ago: int = 0


class Streak(Struct, array_like=True, frozen=True, gc=False):
    error: bytes = b""
    tool: str = ""
    length: int = 0
    requests_ago: int = 0


class BudgetedSizes(Struct, array_like=True, frozen=True, gc=False):
    """A conversation's last prompt in billed tokens, and its size had the client compacted."""

    sent: int
    fixed: int
    sizes: dict[int, int] = {}
    """By context budget, for those that would have made it smaller."""


class ContextHistory(Struct, omit_defaults=True):
    """Fields are replaced and never changed in place, so a shallow copy is a full one."""

    tenant: str = ""
    session: str = ""
    stand_in: str = ""
    turn: bytes = b""
    """Identifies the last request's newest turn, so that a retry is not counted again."""
    window: int = 0
    size: int = 0
    """The last prompt's untrimmed size, as billed. All other sizes here are estimates."""
    budgeted: BudgetedSizes | None = None

    blocks: int = 0
    tokens: int = 0
    result_tokens: int = 0
    repeat_tokens: int = 0
    results: bytes = b""
    file_debt_tokens: int = 0
    text_debt_tokens: int = 0

    lines: bytes = b""
    sentences: bytes = b""
    """These two are what it has read and been told, before any compaction too."""
    recent: tuple[Work, ...] = ()
    failures: tuple[Failure, ...] = ()
    streak: Streak = Streak()
    compacting: bool = False
    """The last request asked for a summary to go on from."""
    rounds_to_compare: int = 0
    awaited: tuple[str, ...] = ()
    """The tools that the last reply called. Their results must not count as calls again."""


class ProjectMemory(Struct):
    """The lines and sentences that one tenant's conversations in a project have had."""

    lines: bytes = b""
    sentences: bytes = b""
    changed: bool = False
    saved_at: float = 0.0
