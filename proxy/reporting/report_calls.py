"""A row for each call, as CSV or JSON that is written while the ledger is read."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from proxy.ledger.filters import BILLINGS, FIELDS, Filter
from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Selection, Totals
from proxy.reporting.report import (
    batches_as_json,
    figure_cells,
    figure_columns,
    figures_as_json,
    heading_as_json,
    unsettled_as_json,
)
from proxy.reporting.spreadsheet import csv_header, csv_rows
from proxy.storage.books import SqlBooks
from proxy.storage.scan import Scan

_BILLED_FIRST = (False, True)


class CallExport:
    """A period's calls, oldest first. It can be written once, and then knows what was pruned."""

    def __init__(self, books: SqlBooks, period: Period, where: Filter) -> None:
        self.count = 0
        self.unsettled = books.unsettled(period)
        self.outstanding = books.outstanding_batches(period)
        self._heading = heading_as_json(period, where)
        self._scan = Scan(books, period, where)
        sums = Totals.sum(books.totals(Selection(period, each)) for each in _BILLED_FIRST)
        self._levers = list(sums.other_levers)
        figures = figure_columns(self._levers)
        self._columns = ("id", "at", *FIELDS, "role", "status", *figures, "unreported_usd")

    def as_csv(self) -> Iterator[str]:
        yield csv_header(self._columns)
        yield from map(csv_rows, self._batches())

    def as_json(self) -> Iterator[str]:
        """One object, with each of its `calls` on a line of its own."""
        yield json.dumps(self._heading).removesuffix("}") + ', "calls": ['
        separator = "\n"
        for rows in filter(None, self._batches()):
            calls = (json.dumps(dict(zip(self._columns, row, strict=True))) for row in rows)
            yield separator + ",\n".join(calls)
            separator = ",\n"
        pruned = dict(zip(BILLINGS, map(figures_as_json, self.pruned), strict=True))
        missing = {"pruned": pruned, "unsettled": unsettled_as_json(self.unsettled)}
        missing["outstanding_batches"] = batches_as_json(self.outstanding)
        yield f"\n], {json.dumps(missing).removeprefix('{')}\n"

    @property
    def pruned(self) -> list[Totals]:
        """Of billed calls, and then of a subscription's."""
        return [self._scan.pruned(each) for each in _BILLED_FIRST]

    def _batches(self) -> Iterator[list[tuple[Any, ...]]]:
        for calls in self._scan:
            self.count += len(calls)
            yield [self._row(call) for call in calls]

    def _row(self, call: CallRecord) -> tuple[Any, ...]:
        at = datetime.fromtimestamp(call.at, UTC).isoformat(timespec="milliseconds")
        return (
            call.id,
            at.replace("+00:00", "Z"),
            *(value(call) for value in FIELDS.values()),
            call.role,
            call.status,
            *figure_cells(Totals.of(call), self._levers),
            call.unreported_usd,
        )
