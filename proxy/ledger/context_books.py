"""The interface for reading what the ledger holds on context and on the holdout."""

from collections.abc import Sequence
from typing import Literal, Protocol

from proxy.ledger.books import Selection
from proxy.ledger.holdout import Session
from proxy.ledger.sums import Entry


class ContextBooks(Protocol):
    def figures(self, selection: Selection) -> dict[str, float]:
        """The sums of `figures_of`, over whole hours."""
        ...

    def projects(self, selection: Selection, limit: int) -> list[str]:
        """The dearest."""
        ...

    def entries(self, selection: Selection, project: str, files: int) -> list[Entry]:
        """The sums of `entries_of` over whole days, dearest first, with at most so many files."""
        ...

    def toolset(self, name: str) -> Sequence[tuple[str, int]]:
        """Each tool's name and estimated size. Empty if the call that listed them was lost."""
        ...

    def sessions(
        self, selection: Selection, arm: Literal["holdout", "treated"], limit: int
    ) -> list[Session]:
        """The latest that began in the period, each with all its calls."""
        ...
