"""The interface for reading the ledger."""

from typing import TYPE_CHECKING, Literal, Protocol, get_args

from msgspec import Struct

from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.ledger.unsettled import Unsettled

if TYPE_CHECKING:
    from proxy.ledger.context_books import ContextBooks

Grouping = Literal[
    "day",
    "hour",
    "model",
    "requested_model",
    "tier",
    "class",
    "rule",
    "client",
    "project",
    "key",
    "team",
    "conversation",
]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
TIME_GROUPINGS: tuple[Grouping, ...] = ("day", "hour")


class Selection(Struct, frozen=True):
    """Which calls to add up. Billed and subscription dollars are never added together."""

    period: Period = Period()
    subscription: bool = False


class MissTotal(Struct, frozen=True):
    cause: str
    where: str
    """Empty for expiries, which are added up whatever the length of the pause."""
    calls: int
    tokens: int
    usd: float


class Books(Protocol):
    """The ledger at one moment, so all answers agree. Calls block: keep them off the event loop."""

    @property
    def context(self) -> "ContextBooks": ...

    def totals(self, selection: Selection) -> Totals: ...

    def groups(
        self, selection: Selection, by: Grouping, limit: int | None = None
    ) -> dict[str, Totals]:
        """Days and hours in order of time, the rest dearest first. `limit` keeps the dearest."""
        ...

    def misses(self, selection: Selection) -> list[MissTotal]:
        """Cache misses by cause and place, dearest first."""
        ...

    def tokens_saved(self, selection: Selection) -> dict[str, int]:
        """Prompt tokens that re-encoding kept out, by format."""
        ...

    def would_save(self, selection: Selection) -> dict[str, float]:
        """What each preset would have saved on the calls made under `observe`."""
        ...

    def unsettled(self, period: Period) -> list[Unsettled]:
        """Calls that were sent and are not booked, oldest first. Some may still be under way."""
        ...

    def find_calls(self, id_or_prefix: str, limit: int) -> list[CallRecord]:
        """The call with this ID, or else up to `limit` calls whose IDs start with it."""
        ...

    def first_call(self, conversation: str) -> CallRecord | None:
        """The call that was booked first, without reading the rest."""
        ...

    def conversation(self, conversation: str) -> list[CallRecord]:
        """A conversation's calls, oldest first."""
        ...
