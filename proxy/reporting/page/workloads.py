"""The page's table of spend by workload."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Selection, Totals
from proxy.reporting.page.address import Address
from proxy.reporting.page.tables import MOST_ROWS, Table
from proxy.storage.books import SqlBooks

_ROWS = 12


class WorkloadRow(NamedTuple):
    name: str
    totals: Totals
    last: CallRecord | None
    """Its newest request, by which a person can recognise it. None once that has been pruned."""


@dataclass(frozen=True, slots=True)
class WorkloadTable:
    rows: list[WorkloadRow]
    rest: Totals
    """Whatever the rows leave out, so that the table adds up to the totals."""
    table: Table[str]

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, selection: Selection, whole: Totals) -> Self:
        limit = MOST_ROWS + 1 if address.table == "workloads" else _ROWS
        groups = ledger.groups(selection, "workload", limit)
        table = Table.of(address, "workloads", [name for name in groups if name], _ROWS)
        names = table.rows
        last = ledger.last_requests(names, selection.subscription)
        rows = [WorkloadRow(name, groups[name], last.get(name)) for name in names]
        return cls(rows, whole.less(Totals.sum(row.totals for row in rows)), table)

    @property
    def may_have_more(self) -> bool:
        return len(self.rows) == _ROWS and self.rest.calls > 0
