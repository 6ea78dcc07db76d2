"""Reads a SQLite ledger: rollups for whole spans of a period, and single calls for its edges."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from proxy.ledger.books import Books, Grouping, MissTotal, Selection
from proxy.ledger.period import DAY, HOUR, Period, timestamp
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.storage import codec, rollups, schema
from proxy.storage.base import StorageError

_FOREVER = (codec.MAX_MAGNITUDE // DAY + 1) * DAY
_EVERY_CALL = "tier"  # each call is in one of its few rows
_FIGURES = ", ".join(rollups.FIGURES)
_SUMS = ", ".join(f"sum({figure})" for figure in rollups.FIGURES)
_DEAREST_FIRST = "sum(actual_usd) DESC, label"


@contextmanager
def open_books(data_dir: Path) -> Iterator[Books]:
    """The ledger in a data folder as it stands now. A running gateway is not disturbed."""
    path = data_dir / schema.FILE_NAME
    no_ledger = StorageError(
        f"there is no ledger in {data_dir}. `tokenthrift serve` starts one;"
        " if yours is elsewhere, name its folder with --data-dir."
    )
    with schema.storage_errors(path):
        if not path.exists():
            raise no_ledger
        with closing(schema.connect(_read_only_uri(path))) as db:
            db.execute("BEGIN")
            version = schema.version(db, path)
            if version == 0:
                raise no_ledger
            if version < len(schema.MIGRATIONS):
                raise StorageError(
                    f"{path} is from an older tokenthrift. `tokenthrift serve` upgrades it."
                )
            yield SqliteBooks(db)


def _read_only_uri(path: Path) -> str:
    # Even a reader makes side files. Where it cannot, as in a backup, tell it to go without.
    archived = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return f"{path.resolve().as_uri()}?{'immutable=1' if archived else 'mode=ro'}"


class SqliteBooks:
    """Implements `Books` on a connection whose view of the database does not change."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._loose_period: Period | None = None
        db.execute("CREATE TEMP TABLE loose AS SELECT * FROM rollups LIMIT 0")

    def totals(self, selection: Selection) -> Totals:
        return Totals.sum(self._sums(selection, _EVERY_CALL).values())

    def groups(
        self, selection: Selection, by: Grouping, limit: int | None = None
    ) -> dict[str, Totals]:
        if by == "day":
            days = self._sums(selection, _EVERY_CALL, limit, interval=DAY)
            return {timestamp(int(day))[:10]: days[day] for day in sorted(days)}
        if by == "hour":
            hours = self._sums(selection, _EVERY_CALL, limit, interval=HOUR)
            return {timestamp(int(hour)): hours[hour] for hour in sorted(hours)}
        return self._sums(selection, by, limit)

    def misses(self, selection: Selection) -> list[MissTotal]:
        misses = []
        for key, totals in self._sums(selection, "miss").items():
            cause, _, where = key.partition(" ")
            misses.append(
                MissTotal(cause, where, totals.misses, totals.miss_tokens, totals.miss_usd)
            )
        return sorted(misses, key=lambda miss: -miss.usd)

    def tokens_saved(self, selection: Selection) -> dict[str, int]:
        return {name: sums.tokens_saved for name, sums in self._sums(selection, "format").items()}

    def would_save(self, selection: Selection) -> dict[str, float]:
        return {name: sums.saved_usd for name, sums in self._sums(selection, "would_save").items()}

    def find_calls(self, id_or_prefix: str, limit: int) -> list[CallRecord]:
        start = codec.storable(id_or_prefix)
        return self._calls("id = ?", start) or self._calls(
            "id > ? AND id < ? ORDER BY id LIMIT ?", start, start + "\U0010ffff", limit
        )

    def first_call(self, conversation: str) -> CallRecord | None:
        calls = self._calls("conversation = ? ORDER BY seq LIMIT 1", codec.storable(conversation))
        return calls[0] if calls else None

    def conversation(self, conversation: str) -> list[CallRecord]:
        return self._calls("conversation = ? ORDER BY at, seq", codec.storable(conversation))

    def _calls(self, condition: str, *values: object) -> list[CallRecord]:
        rows = self._db.execute(f"SELECT record FROM calls WHERE {condition}", values)
        return [codec.decode(record) for (record,) in rows]

    def _sums(
        self,
        selection: Selection,
        dimension: str,
        limit: int | None = None,
        interval: int | None = None,
    ) -> dict[str, Totals]:
        """Totals by the dimension's keys, or by the start of each `interval`, dearest first."""
        self._gather_loose(selection.period)
        label = f"start - (start % {interval} + {interval}) % {interval}" if interval else "key"
        spans = [span for span in rollups.SPANS if span <= (interval or DAY)]
        sources = [("loose", "")] + [
            ("rollups", f" AND span = {span} AND start >= {int(start)} AND start < {int(end)}")
            for span, start, end in _cover(*_bounds(selection.period), spans)
            if span
        ]

        def union(columns: str, condition: str = "") -> str:
            return " UNION ALL ".join(
                f"SELECT {label} AS label, {columns} FROM {table}"
                f" WHERE dimension = :dimension AND subscription = :subscription{span}{condition}"
                for table, span in sources
            )

        query = f"SELECT label, {_SUMS} FROM ({union(_FIGURES)})"
        if limit is not None:
            # Ranking on one column first spares adding up all the others for every group.
            query = (
                f"WITH dearest AS (SELECT label FROM ({union('actual_usd')})"
                f" GROUP BY label ORDER BY {_DEAREST_FIRST} LIMIT :limit)"
                f" SELECT label, {_SUMS} FROM ({union(_FIGURES, f' AND {label} IN dearest')})"
            )
        rows = self._db.execute(
            f"{query} GROUP BY label ORDER BY {_DEAREST_FIRST}",
            {"dimension": dimension, "subscription": selection.subscription, "limit": limit},
        )
        return {row[0]: Totals(*row[1:]) for row in rows}

    def _gather_loose(self, period: Period) -> None:
        """Sum into `loose` the period's calls that no rollup covers: its edges, and the newest."""
        if period == self._loose_period:
            return
        since, until = _bounds(period)
        (done,) = self._db.execute("SELECT rolled_up_to FROM meta").fetchone()
        # A unary plus steers SQLite away from the index on that column.
        calls = self._calls("seq > ? AND +at >= ? AND +at < ?", done, since, until)
        for span, start, end in _cover(since, until, rollups.SPANS):
            if not span:
                calls += self._calls("+seq <= ? AND at >= ? AND at < ?", done, start, end)
        self._db.execute("DELETE FROM loose")
        self._db.executemany(f"INSERT INTO loose {rollups.VALUES}", rollups.rows(calls, [HOUR]))
        self._loose_period = period


def _bounds(period: Period) -> tuple[float, float]:
    since = -_FOREVER if period.since is None else max(period.since, -_FOREVER)
    return since, _FOREVER if period.until is None else min(period.until, _FOREVER)


def _cover(start: float, end: float, spans: Sequence[int]) -> list[tuple[int, float, float]]:
    """Cut a period into runs of whole spans, the longest possible. What is left has span 0."""
    if start >= end:
        return []
    if not spans:
        return [(0, start, end)]
    span, *shorter = spans
    first, last = -(-start // span) * span, end // span * span
    if first >= last:
        return _cover(start, end, shorter)
    return [*_cover(start, first, shorter), (span, first, last), *_cover(last, end, shorter)]
