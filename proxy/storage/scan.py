"""Reads a period call by call, for the questions that the rollups cannot answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from proxy.ledger.filters import VALUE_OF, Filter
from proxy.ledger.holdout import Session
from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.sums import figures_of
from proxy.ledger.totals import GROUPINGS, Grouping, Selection, Totals
from proxy.storage import rollups
from proxy.storage.books import EVERY_CALL, FOREVER, SqlBooks
from proxy.storage.context import ProjectSpend, SqlContextBooks
from proxy.storage.database import Sql

_UNREAD_DIMENSIONS = frozenset(GROUPINGS) - {EVERY_CALL}


class Scan:
    """One pass over the calls that match a filter, oldest first, in batches."""

    def __init__(self, books: SqlBooks, period: Period, where: Filter) -> None:
        self._books, self._period, self._where = books, period, where
        self._kept = GroupSums(())

    def __iter__(self) -> Iterator[list[CallRecord]]:
        for calls in self._books.calls_in(self._period):
            self._kept.add(calls)
            yield list(filter(self._where.matches, calls))

    def pruned(self, subscription: bool) -> Totals:
        """Once the pass has ended: the period's calls of which only the sums remain."""
        whole = self._books.totals(Selection(self._period, subscription))
        rest = whole.less(Totals.sum(self._kept.groups[subscription].values()))
        return rest if rest.has_calls else Totals()


class GroupSums:
    """Running totals for each combination of some groupings' values."""

    def __init__(self, by: Sequence[Grouping]) -> None:
        self.groups: dict[bool, dict[tuple[str, ...], Totals]] = {False: {}, True: {}}
        """For billed calls, and for a subscription's."""
        self._values = [VALUE_OF[name] for name in by]

    def add(self, calls: Iterable[CallRecord]) -> None:
        parts: defaultdict[tuple[bool, tuple[str, ...]], list[Totals]] = defaultdict(list)
        for call in calls:
            key = tuple(value(call) for value in self._values)
            parts[call.subscription, key].append(Totals.of(call))
        for (subscription, key), part in parts.items():
            groups = self.groups[subscription]
            groups[key] = Totals.sum([groups.get(key, Totals()), *part])


class _FilteredContext(SqlContextBooks):
    def __init__(self, db: Sql, spend: Callable[[Selection], ProjectSpend]) -> None:
        super().__init__(db, spend)
        self.sums: dict[bool, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def figures(self, selection: Selection) -> dict[str, float]:
        return self.sums[selection.subscription]

    def sessions(self, selection: Selection, arm: str, limit: int) -> list[Session]:
        return []  # A filter such as the model's would take different calls from each arm.


class FilteredBooks(SqlBooks):
    """The sums of just the calls that were added. It has no groups, maps or holdout."""

    context: _FilteredContext

    def __init__(self, db: Sql) -> None:
        super().__init__(db)
        self.context = _FilteredContext(db, self._project_spend)
        self._rows: dict[tuple[Any, ...], Totals] = defaultdict(Totals)

    def add(self, calls: Sequence[CallRecord]) -> None:
        width = len(rollups.KEY_COLUMNS)
        for row in rollups.rows(calls, [FOREVER]):
            if row[0].partition("/")[0] not in _UNREAD_DIMENSIONS:
                key = row[:width]
                self._rows[key] = Totals.sum([self._rows[key], Totals(*row[width:])])
        for call in calls:
            for name, amount in figures_of(call):
                self.context.sums[call.subscription][name] += amount

    def _loose_rows(self, period: Period) -> list[tuple[Any, ...]]:
        return [(*key, *totals.figures) for key, totals in self._rows.items()]

    def _rolled_up(self, *_: object, **__: object) -> Iterable[Sequence[Any]]:
        return ()
