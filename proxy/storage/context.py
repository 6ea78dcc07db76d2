"""Running sums of the calls' context figures, and of each session in a holdout's arms.

They are added to in the rollups' batches, and readers add the waiting calls themselves.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from operator import add
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import astuple

from proxy.ledger.holdout import Session
from proxy.ledger.period import DAY, HOUR
from proxy.ledger.record import CallRecord
from proxy.ledger.sums import MapEntry, Schemas, entries_of, figures_of, project_of, session_part_of
from proxy.ledger.totals import Selection, Totals
from proxy.storage import codec
from proxy.storage.database import Sql, select_among

TABLES = (
    """CREATE TABLE context_figures (
        subscription INTEGER, span INTEGER, start INTEGER, name TEXT, amount REAL,
        PRIMARY KEY (subscription, span, start, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE context_entries (
        subscription INTEGER, kind TEXT, project TEXT, name TEXT, start INTEGER,
        calls INTEGER, errors INTEGER, rereads INTEGER, edits INTEGER, tokens INTEGER,
        usd REAL, last_at REAL, path TEXT,
        PRIMARY KEY (subscription, kind, project, name, start)
    ) WITHOUT ROWID""",
    "CREATE TABLE toolsets (name TEXT PRIMARY KEY, tools BLOB NOT NULL, used_at REAL NOT NULL)",
    """CREATE TABLE arm_sessions (
        session TEXT, subscription INTEGER, arm TEXT, started_at REAL,
        usd REAL, conversations INTEGER, requests INTEGER, user_turns INTEGER,
        tool_calls INTEGER, tool_errors INTEGER,
        PRIMARY KEY (session, subscription, arm)
    ) WITHOUT ROWID""",
    "CREATE INDEX arm_sessions_by_time ON arm_sessions (subscription, arm, started_at)",
)
EXPIRING = (
    f"DELETE FROM context_entries WHERE start + {DAY} < ?",
    f"DELETE FROM toolsets WHERE used_at + {2 * DAY} < ?",
    "DELETE FROM arm_sessions WHERE started_at < ?",
)

_SUMMED = ("calls", "errors", "rereads", "edits", "tokens", "usd")
_SESSION = ", ".join(Session._fields)
_FOREVER = (codec.MAX_MAGNITUDE // DAY + 1) * DAY


def _upsert(table: str, keys: str, width: int, summed: Iterable[str], **kept: str) -> str:
    """An upsert that adds `summed`, and replaces each of `kept` if its comparison holds."""
    changes = [f"{name} = {table}.{name} + excluded.{name}" for name in summed] + [
        f"{name} = CASE WHEN excluded.{name} {sign} {table}.{name}"
        f" THEN excluded.{name} ELSE {table}.{name} END"
        for name, sign in kept.items()
    ]
    values = ", ".join("?" * width)
    return f"INSERT INTO {table} VALUES ({values}) ON CONFLICT ({keys}) DO UPDATE SET " + ", ".join(
        changes
    )


_ADD_FIGURE = _upsert("context_figures", "subscription, span, start, name", 5, ["amount"])
_ADD_ENTRY = _upsert(
    "context_entries",
    "subscription, kind, project, name, start",
    13,
    _SUMMED,
    last_at=">",
    path=">",
)
_ADD_TOOLSET = _upsert("toolsets", "name", 3, [], used_at=">")
_ADD_SESSION = _upsert(
    "arm_sessions", "session, subscription, arm", 10, Session._fields, started_at="<"
)


class _Batch:
    """What some calls add to each table."""

    def __init__(self, records: Iterable[CallRecord]) -> None:
        self.figures: dict[tuple[int, int], dict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        self.entries: dict[tuple[int, str, str, str, int], MapEntry] = {}
        self.toolsets: dict[str, tuple[Schemas, float]] = {}
        self.sessions: dict[tuple[str, int, str], tuple[float, Session]] = {}
        for record in records:
            if record.arm and record.session:
                part = (record.at, session_part_of(record))
                key = (record.session, int(record.subscription), record.arm)
                self.sessions[key] = _joined(part, self.sessions.get(key))
            if seen := record.context:
                self._add(record)
                if seen.schemas:
                    self.toolsets[seen.toolset.hex()] = seen.schemas, record.at

    def _add(self, record: CallRecord) -> None:
        subscription, day = int(record.subscription), int(record.at // DAY) * DAY
        figures = self.figures[subscription, int(record.at // HOUR) * HOUR]
        for name, amount in figures_of(record):
            if amount:
                figures[name] += amount
        project = codec.storable(project_of(record))
        for entry in entries_of(record):
            entry.name, entry.path = codec.storable(entry.name), codec.storable(entry.path)
            key = (subscription, entry.kind, project, entry.name, day)
            if (known := self.entries.setdefault(key, entry)) is not entry:
                known.add(entry)


def roll_up(db: Sql, records: Iterable[CallRecord]) -> None:
    batch = _Batch(records)
    figures = [
        (subscription, span, hour - hour % span, name, amount)
        for (subscription, hour), amounts in batch.figures.items()
        for name, amount in amounts.items()
        for span in (HOUR, DAY)
    ]
    db.executemany(_ADD_FIGURE, figures)
    db.executemany(_ADD_ENTRY, [(*key, *astuple(e)[2:]) for key, e in batch.entries.items()])
    encode = msgspec.msgpack.encode
    db.executemany(_ADD_TOOLSET, [(n, encode(t), at) for n, (t, at) in batch.toolsets.items()])
    db.executemany(_ADD_SESSION, [(*key, at, *s) for key, (at, s) in batch.sessions.items()])


def correct(db: Sql, changes: Iterable[tuple[CallRecord, CallRecord]]) -> None:
    """Adds the change in each call's cost to its session. A project's cost is in the rollups."""
    db.executemany(
        "UPDATE arm_sessions SET usd = usd + ? WHERE session = ? AND subscription = ? AND arm = ?",
        [
            (new.actual_usd - old.actual_usd, new.session, int(new.subscription), new.arm)
            for old, new in changes
            if new.arm
        ],
    )


class ProjectSpend(NamedTuple):
    """Each project's totals as the savings report has them: every call, over the exact period."""

    totals: dict[str, Totals]
    is_whole: bool
    """If not, the projects that have no tag are missing."""


class SqlContextBooks:
    """The ledger's figures on context and on the holdout, at one moment."""

    def __init__(self, db: Sql, spend: Callable[[Selection], ProjectSpend]) -> None:
        self._db = db
        self._spend = cache(spend)

    def figures(self, selection: Selection) -> dict[str, float]:
        """The sums of `figures_of`, over whole hours."""
        since, until = _widened(selection, HOUR)
        first = min(-(-since // DAY) * DAY, until)
        last = max(until // DAY * DAY, first)
        sums: dict[str, float] = defaultdict(float)
        for run in ((HOUR, since, first), (DAY, first, last), (HOUR, last, until)):
            for name, amount in self._db.execute(
                "SELECT name, sum(amount) FROM context_figures"
                " WHERE subscription = ? AND span = ? AND start >= ? AND start < ? GROUP BY name",
                (int(selection.subscription), *run),
            ):
                sums[name] += amount
        for (subscription, hour), amounts in self._waiting.figures.items():
            if subscription == selection.subscription and since <= hour < until:
                for name, amount in amounts.items():
                    sums[name] += amount
        return sums

    def projects(self, selection: Selection, limit: int) -> list[str]:
        """The names of the costliest projects."""
        rows = self._db.execute(
            "SELECT project, sum(usd) FROM context_entries WHERE subscription = ?"
            " AND kind = 'project' AND start >= ? AND start < ? GROUP BY project",
            (int(selection.subscription), *_widened(selection, DAY)),
        )
        spent: dict[str, float] = defaultdict(float, rows.fetchall())
        for project, entry in self._waiting_entries(selection, "project"):
            spent[project] += entry.usd
        totals, is_whole = self._spend(selection)
        spent = {
            project: totals[project].actual_usd if project in totals else usd
            for project, usd in spent.items()
            if project in totals or not is_whole
        }
        return sorted(spent, key=lambda project: (-spent[project], project))[:limit]

    def entries(self, selection: Selection, project: str, files: int) -> list[MapEntry]:
        """The sums of `entries_of` over whole days, costliest first, with at most so many files.

        The project's own requests and cost are those of every other report.
        """
        totals, is_whole = self._spend(selection)
        if is_whole and project not in totals:
            return []
        kinds = {"project": 1, "debt": 2, "tool": 5_000, "toolset": 1_000, "file": files}
        found = [e for k, n in kinds.items() for e in self._costliest(selection, project, k, n)]
        if found and (whole := totals.get(project)):
            found[0].calls, found[0].usd = whole.requests, whole.actual_usd
        return found

    def toolset(self, name: str) -> Schemas:
        """Each tool's name and estimated size. Empty if the call that listed them was lost."""
        if listed := self._waiting.toolsets.get(name):
            return listed[0]
        row = self._db.execute("SELECT tools FROM toolsets WHERE name = ?", (name,)).fetchone()
        return msgspec.msgpack.decode(row[0], type=list[tuple[str, int]]) if row else []

    def sessions(
        self, selection: Selection, arm: Literal["holdout", "treated"], limit: int
    ) -> list[Session]:
        """An arm's latest sessions that began in the period, each with all its calls."""
        period, which = selection.period, (int(selection.subscription), arm)
        since = -_FOREVER if period.since is None else period.since
        until = _FOREVER if period.until is None else period.until
        query = (
            f"SELECT session, started_at, {_SESSION} FROM arm_sessions"
            " WHERE subscription = ? AND arm = ? AND "
        )
        waiting = {key[0]: part for key, part in self._waiting.sessions.items() if key[1:] == which}
        latest = "started_at >= ? AND started_at < ? ORDER BY started_at DESC LIMIT ?"
        rows = [
            *self._db.execute(query + latest, (*which, since, until, limit)),
            # The plus steers the database to the primary key, and away from the index on time.
            *select_among(
                self._db,
                query.replace(" subscription", " +subscription") + "session IN ({})",
                list(waiting),
                *which,
            ),
        ]
        found = {row[0]: (row[1], Session._make(row[2:])) for row in rows}
        for session, part in waiting.items():
            found[session] = _joined(part, found.get(session))
        newest_first = sorted(found.values(), key=lambda pair: -pair[0])
        return [sums for started_at, sums in newest_first if since <= started_at < until][:limit]

    @cached_property
    def _waiting(self) -> _Batch:
        query = "SELECT record FROM calls WHERE seq IN (SELECT seq FROM not_rolled_up)"
        return _Batch(codec.decode(record) for (record,) in self._db.execute(query))

    def _waiting_entries(self, selection: Selection, kind: str) -> list[tuple[str, MapEntry]]:
        since, until = _widened(selection, DAY)
        return [
            (project, entry)
            for (subscription, _, project, _, day), entry in self._waiting.entries.items()
            if entry.kind == kind
            and subscription == selection.subscription
            and since <= day < until
        ]

    def _costliest(
        self, selection: Selection, project: str, kind: Any, limit: int
    ) -> list[MapEntry]:
        waiting = [e for owner, e in self._waiting_entries(selection, kind) if owner == project]
        query = (
            f"SELECT name, {', '.join(f'sum({name})' for name in _SUMMED)}, max(last_at), max(path)"
            " FROM context_entries"
            " WHERE subscription = ? AND kind = ? AND project = ? AND start >= ? AND start < ?"
        )
        values = (int(selection.subscription), kind, project, *_widened(selection, DAY))
        costliest = " GROUP BY name ORDER BY sum(usd) DESC, name LIMIT ?"
        names = list({entry.name for entry in waiting})
        rows = [
            *self._db.execute(query + costliest, (*values, limit)),
            *select_among(self._db, query + " AND name IN ({}) GROUP BY name", names, *values),
        ]
        found = {row[0]: MapEntry(kind, *row) for row in rows}
        for entry in waiting:
            found.setdefault(entry.name, MapEntry(kind, entry.name)).add(entry)
        return sorted(found.values(), key=lambda entry: (-entry.usd, entry.name))[:limit]


def _joined(
    one: tuple[float, Session], other: tuple[float, Session] | None
) -> tuple[float, Session]:
    if other is None:
        return one
    return min(one[0], other[0]), Session._make(map(add, one[1], other[1]))


def _widened(selection: Selection, span: int) -> tuple[int, int]:
    """The whole hours or days that the period touches."""
    since, until = selection.period.since, selection.period.until
    start = -_FOREVER if since is None else int(since // span) * span
    return start, _FOREVER if until is None else -int(-until // span) * span
