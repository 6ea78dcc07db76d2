"""Reads the ledger: rollups for whole spans of a period, and single calls for its edges."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Literal, get_args

from msgspec.structs import replace

from proxy.ledger.period import DAY, HOUR, Period, timestamp
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import (
    ESTIMATED,
    FIGURES,
    MAX_WORKLOADS,
    OTHER_WORKLOADS,
    CorrectionTotal,
    EffortEstimate,
    Grouping,
    MissTotal,
    Selection,
    Totals,
)
from proxy.ledger.unsettled import BATCH_PREFIX, Unsettled
from proxy.storage import codec, rollups
from proxy.storage.context import ProjectSpend, SqlContextBooks
from proxy.storage.database import Sql, select_among

FOREVER = (codec.MAX_MAGNITUDE // DAY + 1) * DAY
EVERY_CALL: Grouping = "tier"  # each call is in one of its few rows
_FIGURES = ", ".join(FIGURES)
_SUMS = ", ".join(f"sum({figure})" for figure in FIGURES)
_CALLS_SEARCHED = 2000
_CALLS_AT_ONCE = 1000

_Rank = Literal["actual_usd", "requests"]


class SqlBooks:
    """The ledger at one moment, so all answers agree. Calls block: keep them off the event loop."""

    def __init__(self, db: Sql) -> None:
        self.db = db
        self.context = SqlContextBooks(db, self._project_spend)
        self._loose: dict[Period, list[tuple[Any, ...]]] = {}

    def totals(self, selection: Selection) -> Totals:
        return Totals.sum(self._with_levers(selection, EVERY_CALL).values())

    def groups(
        self, selection: Selection, by: Grouping, limit: int | None = None
    ) -> dict[str, Totals]:
        """Days and hours in order of time, the rest dearest first. `limit` keeps the dearest."""
        if by == "day":
            days = self._with_levers(selection, EVERY_CALL, limit, interval=DAY)
            return {timestamp(int(day))[:10]: days[day] for day in sorted(days)}
        if by == "hour":
            hours = self._with_levers(selection, EVERY_CALL, limit, interval=HOUR)
            return {timestamp(int(hour)): hours[hour] for hour in sorted(hours)}
        if by == "workload":
            return self._workloads(selection, limit)
        return self._with_levers(selection, by, limit)

    def misses(self, selection: Selection) -> list[MissTotal]:
        """Cache misses by cause and place, dearest first."""
        misses = []
        for key, sums in self._sums(selection, "miss").items():
            cause, _, where = key.partition(" ")
            misses.append(MissTotal(cause, where, sums.misses, sums.miss_tokens, sums.miss_usd))
        return sorted(misses, key=lambda miss: -miss.usd)

    def tokens_saved(self, selection: Selection) -> dict[str, int]:
        """Prompt tokens that re-encoding kept out, by format."""
        return {name: sums.tokens_saved for name, sums in self._sums(selection, "format").items()}

    def would_save(self, selection: Selection) -> dict[str, float]:
        """What each preset would have saved on the calls made under `observe`."""
        return {name: sums.saved_usd for name, sums in self._sums(selection, "would_save").items()}

    def limited(self, selection: Selection) -> dict[str, Totals]:
        """By lever, the calls on which the loss limit held it back."""
        return self._sums(selection, "limited")

    def upstream_faults(self, selection: Selection) -> list[str]:
        return [
            fault for fault, sums in self._sums(selection, "upstream_fault").items() if sums.calls
        ]

    def states_under(self, prefix: bytes, limit: int) -> list[bytes]:
        """The planner states whose keys start so, most recently saved first."""
        query = "SELECT state FROM states WHERE key >= ? AND key < ? ORDER BY used_at DESC LIMIT ?"
        return [state for (state,) in self.db.execute(query, (prefix, prefix + b"\xff", limit))]

    def corrections(self, selection: Selection) -> list[CorrectionTotal]:
        """By the class, rule and tier of the answer that was corrected, commonest first."""
        found = []
        for key, sums in self._sums(selection, "correction").items():
            task_class, tier, rule = key.split(" ", 2)
            if sums.requests:
                found.append(CorrectionTotal(task_class, rule, tier, sums.requests))
        return sorted(found, key=lambda each: -each.count)

    def effort_estimate(self, selection: Selection) -> EffortEstimate:
        sums = Totals.sum(self._sums(selection, "effort").values())
        return EffortEstimate(sums.requests, sums.saved_usd)

    def find_calls(self, id_or_prefix: str, limit: int) -> list[CallRecord]:
        """The call with this ID, or else up to `limit` calls whose IDs start with it."""
        start = codec.storable(id_or_prefix)
        return self._calls("id = ?", start) or self._calls(
            "id > ? AND id < ? ORDER BY id LIMIT ?", start, start + "\U0010ffff", limit
        )

    def newest_request(self) -> CallRecord | None:
        """The client request that was booked last: no keep-alive, and no call that was retried."""
        before = 2**62
        query = "SELECT seq, record FROM calls WHERE seq < ? ORDER BY seq DESC LIMIT 100"
        while rows := self.db.execute(query, (before,)).fetchall():
            for _, record in rows:
                if Totals.of(call := codec.decode(record)).requests:
                    return call
            before = rows[-1][0]
        return None

    def find_conversations(self, prefix: str, limit: int) -> list[str]:
        """Up to `limit` IDs that start with `prefix`."""
        start = codec.storable(prefix)
        rows = self.db.execute(
            "SELECT DISTINCT conversation FROM calls WHERE conversation >= ? AND conversation < ?"
            " ORDER BY conversation LIMIT ?",
            (start, start + "\U0010ffff", limit),
        )
        return [name for (name,) in rows]

    def first_call(self, conversation: str) -> CallRecord | None:
        """The call that was booked first, without reading the rest."""
        calls = self._calls("conversation = ? ORDER BY seq LIMIT 1", codec.storable(conversation))
        return calls[0] if calls else None

    def last_requests(
        self, workloads: Collection[str], subscription: bool
    ) -> dict[str, CallRecord]:
        """The newest request of each workload that still has one in the ledger."""
        calls = self._calls("seq IN (SELECT seq FROM not_rolled_up)")
        for workload in workloads:
            calls += self._last_rolled_up(workload, subscription)
        return {
            call.workload: call
            for call in sorted(calls, key=lambda call: call.at)
            if call.workload in workloads and _is_request(call, subscription)
        }

    def conversation(self, conversation: str) -> list[CallRecord]:
        """A conversation's calls, oldest first."""
        return self._calls("conversation = ? ORDER BY at, seq", codec.storable(conversation))

    def calls_in(self, period: Period) -> Iterator[list[CallRecord]]:
        """The period's calls, oldest first, a batch at a time."""
        query = (
            "SELECT at, seq, record FROM calls WHERE at >= ? AND at < ? AND (at > ? OR seq > ?)"
            f" ORDER BY at, seq LIMIT {_CALLS_AT_ONCE}"
        )
        (at, until), seq = _bounds(period), -1
        while rows := self.db.execute(query, (at, until, at, seq)).fetchall():
            yield [codec.decode(record) for _, _, record in rows]
            at, seq, _ = rows[-1]

    def unsettled(self, period: Period) -> list[Unsettled]:
        """Calls that were sent and are not booked, oldest first. Some may still be under way."""
        return [note for note in self._notes(period) if not note.id.startswith(BATCH_PREFIX)]

    def outstanding_batches(self, period: Period) -> list[Unsettled]:
        """Those created by the period's end whose results have not all been read, oldest first."""
        notes = self._notes(Period(until=period.until))
        return [note for note in notes if note.id.startswith(BATCH_PREFIX)]

    def _notes(self, period: Period) -> list[Unsettled]:
        rows = self.db.execute(
            "SELECT id, at, conversation, model, calls FROM unsettled WHERE at >= ? AND at < ?"
            " AND NOT EXISTS (SELECT 1 FROM calls WHERE calls.id = unsettled.id) ORDER BY at, id",
            _bounds(period),
        )
        return [Unsettled(*row) for row in rows]

    def _project_spend(self, selection: Selection) -> ProjectSpend:
        tagged, stand_ins = (self._sums(selection, kind) for kind in ("project", "stand_in"))
        untagged = tagged.pop("", Totals())
        # Calls that an earlier release rolled up are in no row of the stand-ins.
        is_whole = Totals.sum(stand_ins.values()).calls == untagged.calls
        return ProjectSpend((stand_ins if is_whole else {}) | tagged, is_whole)

    def _calls(self, condition: str, *values: object) -> list[CallRecord]:
        rows = self.db.execute(f"SELECT record FROM calls WHERE {condition}", values)
        return [codec.decode(record) for (record,) in rows]

    def _last_rolled_up(self, workload: str, subscription: bool) -> list[CallRecord]:
        """The rollups say in which five minutes to look, so calls need no index by workload."""
        start, end = -FOREVER, FOREVER
        for span in rollups.SPANS:
            found = self.db.execute(
                "SELECT start FROM rollups WHERE dimension = 'workload' AND subscription = ?"
                " AND span = ? AND start >= ? AND start < ? AND key = ? AND requests > 0"
                " ORDER BY start DESC LIMIT 1",
                (int(subscription), span, start, end, workload),
            ).fetchall()
            if not found:
                return []
            start, end = found[0][0], found[0][0] + span
        rows = self.db.execute(
            "SELECT record FROM calls WHERE at >= ? AND at < ? ORDER BY at DESC LIMIT ?",
            (start, end, _CALLS_SEARCHED),
        ).fetchall()
        name = workload.encode()
        calls = (codec.decode(record) for (record,) in rows if name in record)
        matching = (c for c in calls if c.workload == workload and _is_request(c, subscription))
        return list(islice(matching, 1))

    def _workloads(self, selection: Selection, limit: int | None) -> dict[str, Totals]:
        """The dearest and the busiest by turns, so that one-offs cannot hide a cheap recurring job.

        Without `limit`, groups for the others and for calls with no workload complete the totals.
        """
        most = limit or MAX_WORKLOADS
        dearest, busiest = (
            self._with_levers(selection, "workload", most + 2, rank=rank)
            for rank in get_args(_Rank)
        )
        sums = dearest | busiest
        in_turn = dict.fromkeys(chain.from_iterable(zip(dearest, busiest, strict=True)))
        groups = {name: sums[name] for name in in_turn if name not in ("", OTHER_WORKLOADS)}
        groups = dict(islice(groups.items(), most))
        if limit is None:
            # Calls that an earlier release rolled up are in no row of this dimension.
            every = Totals.sum(self._with_levers(selection, "workload", interval=DAY).values())
            unread = sums.get("", Totals())
            groups[""] = Totals.sum([unread, self.totals(selection).less(every)])
            groups[OTHER_WORKLOADS] = self.totals(selection).less(Totals.sum(groups.values()))
        by_cost = sorted(groups, key=lambda name: (-groups[name].actual_usd, name))
        return {name: groups[name] for name in by_cost if groups[name].has_calls}

    def _with_levers(
        self,
        selection: Selection,
        dimension: str,
        limit: int | None = None,
        interval: int | None = None,
        rank: _Rank = "actual_usd",
    ) -> dict[str, Totals]:
        """`_sums`, with the savings of the levers that have rows of their own, and estimates."""
        sums = self._sums(selection, dimension, limit, interval, rank)
        for label, part in self._sums(
            selection, f"{dimension}/{ESTIMATED}", None, interval
        ).items():
            if label in sums and part.requests:
                estimate = {"estimated": part.requests, "estimated_usd": part.actual_usd}
                sums[label] = replace(sums[label], **estimate)
        for lever in self._sums(selection, "lever"):
            parts = self._sums(selection, f"{dimension}/{lever}", None, interval)
            for label, part in parts.items():
                if label in sums:
                    sums[label].other_levers[lever] = part.saved_usd
        return sums

    def _sums(
        self,
        selection: Selection,
        dimension: str,
        limit: int | None = None,
        interval: int | None = None,
        rank: _Rank = "actual_usd",
    ) -> dict[str, Totals]:
        """Totals by the dimension's keys or the start of each `interval`, highest `rank` first."""
        parts: defaultdict[Any, list[Totals]] = defaultdict(list)
        for kind, subscription, _, start, key, *figures in self._loose_rows(selection.period):
            if kind == dimension and subscription == selection.subscription:
                parts[start - start % interval if interval else key].append(Totals(*figures))
        rolled_up = self._rolled_up(selection, dimension, limit, interval, rank, set(parts))
        for label, *figures in rolled_up:
            parts[label].append(Totals(*figures))
        sums = {label: Totals.sum(part) for label, part in parts.items()}
        ranked = sorted(sums, key=lambda label: (-getattr(sums[label], rank), label))
        return {label: sums[label] for label in ranked[:limit]}

    def _rolled_up(
        self,
        selection: Selection,
        dimension: str,
        limit: int | None,
        interval: int | None,
        rank: _Rank,
        also: Collection[Any],
    ) -> Iterable[Sequence[Any]]:
        """Rows of a label and its sums. With `limit`, only the highest and those in `also`."""
        label = f"start - (start % {interval} + {interval}) % {interval}" if interval else "key"
        spans = [span for span in rollups.SPANS if span <= (interval or DAY)]
        runs = [run for run in _cover(*_bounds(selection.period), spans) if run[0]]
        if not runs:
            return ()
        values = [dimension, int(selection.subscription)] * len(runs)

        def union(columns: str) -> str:
            selects = (
                f"SELECT {label} AS label, {columns} FROM rollups WHERE dimension = ?"
                f" AND subscription = ? AND span = {span}"
                f" AND start >= {start:.0f} AND start < {end:.0f}"
                for span, start, end in runs
            )
            return f"({' UNION ALL '.join(selects)}) AS runs"

        query = f"SELECT label, {_SUMS} FROM {union(_FIGURES)}"
        if limit is None:
            return self.db.execute(f"{query} GROUP BY label", values)
        # Ranking on one column first spares adding up all the others for every group.
        highest = self.db.execute(
            f"SELECT label FROM {union(rank)}"
            f" GROUP BY label ORDER BY sum({rank}) DESC, label LIMIT ?",
            (*values, limit),
        )
        labels = list({*also, *(row[0] for row in highest)})
        return select_among(self.db, query + " WHERE label IN ({}) GROUP BY label", labels, *values)

    def _loose_rows(self, period: Period) -> list[tuple[Any, ...]]:
        """As rollups, the period's calls that no rollup covers: its edges, and the newest."""
        if period not in self._loose:
            since, until = _bounds(period)
            waiting = self._calls("seq IN (SELECT seq FROM not_rolled_up)")
            calls = [call for call in waiting if since <= call.at < until]
            edge = "at >= ? AND at < ? AND seq NOT IN (SELECT seq FROM not_rolled_up)"
            for span, start, end in _cover(since, until, rollups.SPANS):
                if not span:
                    calls += self._calls(edge, start, end)
            self._loose = {period: list(rollups.rows(calls, [HOUR]))}
        return self._loose[period]


def _is_request(call: CallRecord, subscription: bool) -> bool:
    return call.subscription == subscription and Totals.of(call).requests > 0


def _bounds(period: Period) -> tuple[float, float]:
    since = -FOREVER if period.since is None else max(period.since, -FOREVER)
    return since, FOREVER if period.until is None else min(period.until, FOREVER)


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
