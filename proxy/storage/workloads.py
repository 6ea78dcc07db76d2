"""Keeps the number of workloads in the rollups bounded."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from proxy.ledger.period import DAY
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import ESTIMATED, FIGURES, OTHER_WORKLOADS
from proxy.storage.database import Sql, select_among

MOST_IN_A_DAY = 5000
KEPT_OF_A_FULL_DAY = 1000
"""The gap between the two gives a new workload time to recur."""

_DAYS_WEIGHED = 8
_ROWS = "FROM rollups WHERE dimension = ? AND subscription = ? AND span = ? AND start >= ?"
_OF_DAY = f"{_ROWS} AND start < ?"
_MERGE = (
    f"INSERT INTO rollups (dimension, subscription, span, start, key, {', '.join(FIGURES)})"
    f" SELECT dimension, subscription, span, start, '{OTHER_WORKLOADS}',"
    f" {', '.join(f'sum({figure})' for figure in FIGURES)} {_OF_DAY} AND key IN ({{}})"
    " GROUP BY dimension, subscription, span, start"
    " ON CONFLICT (dimension, subscription, span, start, key) DO UPDATE SET "
    + ", ".join(f"{figure} = rollups.{figure} + excluded.{figure}" for figure in FIGURES)
    + " RETURNING start"
)
_REMOVE = f"DELETE {_OF_DAY} AND key IN ({{}}) RETURNING start"


def merge_rarest(db: Sql, records: Iterable[CallRecord], spans: Sequence[int]) -> None:
    """On each of these calls' days that has too many workloads, adds the rarest to the others."""
    for subscription, day in {(int(r.subscription), int(r.at // DAY) * DAY) for r in records}:
        whole_day = ("workload", subscription, DAY, day, day + DAY)
        if db.execute(f"SELECT count(*) {_OF_DAY}", whole_day).fetchone()[0] <= MOST_IN_A_DAY:
            continue
        rarest = _commonest_first(db, subscription, day, min(spans))[KEPT_OF_A_FULL_DAY:]
        levers = db.execute(f"SELECT key {_OF_DAY}", ("lever", *whole_day[1:])).fetchall()
        parts = (ESTIMATED, *(lever for (lever,) in levers))
        for dimension in ("workload", *(f"workload/{part}" for part in parts)):
            for span in spans:
                for statement in (_MERGE, _REMOVE):
                    rows = (dimension, subscription, span, day, day + DAY)
                    list(select_among(db, statement, rarest, *rows))


def as_rolled_up(db: Sql, records: Iterable[CallRecord]) -> Iterator[CallRecord]:
    """Each call, under the name of the others if its workload has been added to them."""
    query = f"SELECT key {_OF_DAY} AND key IN (?, ?)"
    for record in records:
        day = int(record.at // DAY) * DAY
        whole_day = ("workload", int(record.subscription), DAY, day, day + DAY)
        found = db.execute(query, (*whole_day, record.workload, OTHER_WORKLOADS)).fetchall()
        is_merged = [key for (key,) in found] == [OTHER_WORKLOADS]
        yield replace(record, workload=OTHER_WORKLOADS) if is_merged else record


def _commonest_first(db: Sql, subscription: int, day: int, shortest_span: int) -> list[str]:
    """By how many recent days each was seen on, then how often that day, requests and cost."""

    def seen(span: int, since: int) -> dict[str, int]:
        values = ("workload", subscription, span, since, day + DAY)
        return dict(db.execute(f"SELECT key, count(*) {_OF_DAY} GROUP BY key", values).fetchall())

    days, times = seen(DAY, day - (_DAYS_WEIGHED - 1) * DAY), seen(shortest_span, day)
    rows = db.execute(
        f"SELECT key, requests, actual_usd {_OF_DAY}",
        ("workload", subscription, DAY, day, day + DAY),
    )
    ranks = {key: (days[key], times[key], *sums) for key, *sums in rows if key != OTHER_WORKLOADS}
    return sorted(ranks, key=ranks.__getitem__, reverse=True)
