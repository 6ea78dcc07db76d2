"""Tables that show their first rows, and can be opened in full a page at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from proxy.ledger.totals import Totals
from proxy.reporting.page.address import Address

FIRST_ROWS = 8
ROWS_A_PAGE = 100
MOST_ROWS = 2000

_Row = TypeVar("_Row")


def rows_to_read(address: Address, table: str) -> int:
    """One more than can be shown, which tells whether there are more."""
    return (MOST_ROWS if address.table == table else FIRST_ROWS) + 1


@dataclass(frozen=True, slots=True)
class Table(Generic[_Row]):
    name: str
    """The value of `table` that opens it."""
    rows: Sequence[_Row]
    hidden: Sequence[_Row]
    """Those that were read, and are not on this page."""
    page: int = 0
    """0 while it is closed."""
    pages: int = 0

    @classmethod
    def of(cls, address: Address, name: str, rows: Sequence[_Row], first: int = FIRST_ROWS) -> Self:
        """A page past the end shows the last."""
        if address.table != name:
            return cls(name, rows[:first], rows[first:])
        pages = max(math.ceil(min(len(rows), MOST_ROWS) / ROWS_A_PAGE), 1)
        page = min(address.page, pages)
        start, end = (page - 1) * ROWS_A_PAGE, page * ROWS_A_PAGE
        return cls(name, rows[start:end], [*rows[:start], *rows[end:]], page, pages)

    @property
    def limit(self) -> int:
        return MOST_ROWS

    @property
    def count(self) -> int:
        return len(self.rows) + len(self.hidden)


@dataclass(frozen=True, slots=True)
class SpendTable:
    table: Table[tuple[str, Totals]]
    rest: Totals
    """Whatever the rows leave out, so that a table adds up to the totals."""

    @classmethod
    def of(cls, address: Address, name: str, groups: Mapping[str, Totals], whole: Totals) -> Self:
        table = Table.of(address, name, list(groups.items()))
        return cls(table, whole.less(Totals.sum(sums for _, sums in table.rows)))

    @property
    def rows(self) -> dict[str, Totals]:
        return dict(self.table.rows)
