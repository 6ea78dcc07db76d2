"""Running totals by day, hour and five minutes, so that a report need not read every call.

Calls are rolled up in batches, which costs a fraction of doing it for each. Until then they are
listed in `not_rolled_up`, and readers add those few themselves.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from proxy.ledger.period import DAY, HOUR
from proxy.ledger.record import CallRecord
from proxy.ledger.sums import project_of
from proxy.ledger.totals import ESTIMATED, FIGURES, Totals
from proxy.storage import codec, context, workloads
from proxy.storage.database import Sql, insert_all, select_among

SPANS = (DAY, HOUR, 300)
BATCH = 256
MOST_AT_ONCE = 2 * BATCH
KEY_COLUMNS = ("dimension", "subscription", "span", "start", "key")

_COLUMNS = (*KEY_COLUMNS, *FIGURES)
_ADD = (
    f"INSERT INTO rollups ({', '.join(_COLUMNS)}) VALUES {{}}"
    f" ON CONFLICT ({', '.join(KEY_COLUMNS)}) DO UPDATE SET "
    + ", ".join(f"{figure} = rollups.{figure} + excluded.{figure}" for figure in FIGURES)
)

_Figures = tuple[float, ...]


def catch_up(db: Sql, at_least: int = BATCH) -> int:
    """Roll up calls that are waiting, if there are enough, and count them. Needs a serial write."""
    if db.execute("SELECT count(*) FROM not_rolled_up").fetchone()[0] < at_least:
        return 0
    waiting = db.execute(
        "SELECT seq, (SELECT record FROM calls WHERE calls.seq = not_rolled_up.seq)"
        " FROM not_rolled_up ORDER BY seq LIMIT ?",
        (MOST_AT_ONCE,),
    ).fetchall()
    records = [codec.decode(record) for _, record in waiting]
    insert_all(db, _ADD, list(rows(records, SPANS)))
    workloads.merge_rarest(db, records, SPANS)
    context.roll_up(db, records)
    done = "DELETE FROM not_rolled_up WHERE seq IN ({}) RETURNING seq"
    return len(list(select_among(db, done, [seq for seq, _ in waiting])))


def correct(db: Sql, changes: Sequence[tuple[CallRecord, CallRecord]]) -> None:
    """Swaps the old form of each rolled-up call for its new one. Needs a serial write."""
    at = len(KEY_COLUMNS)
    differences: dict[tuple[Any, ...], list[float]] = {}
    for side, sign in enumerate((-1, 1)):
        records = workloads.as_rolled_up(db, [change[side] for change in changes])
        for row in rows(records, SPANS):
            known = differences.setdefault(row[:at], [0] * len(FIGURES))
            known[:] = [total + sign * part for total, part in zip(known, row[at:], strict=True)]
    insert_all(db, _ADD, [(*key, *figures) for key, figures in differences.items() if any(figures)])
    context.correct(db, changes)


def rows(records: Iterable[CallRecord], spans: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """What these calls add to the rollups of each span. Spans are given longest first."""
    finest = spans[-1]
    parts: defaultdict[tuple[str, bool, int, str], list[_Figures]] = defaultdict(list)
    for record in records:
        start = int(record.at // finest) * finest
        for dimension, key, figures in _entries(record):
            parts[dimension, record.subscription, start, codec.storable(key)].append(figures)

    for span in reversed(spans):
        merged: defaultdict[tuple[str, bool, int, str], list[_Figures]] = defaultdict(list)
        for (dimension, subscription, start, key), part in parts.items():
            merged[dimension, subscription, start - start % span, key] += part
        for (dimension, subscription, start, key), part in merged.items():
            if len(part) > 1:
                part[:] = [tuple(map(sum, zip(*part, strict=True)))]
            yield (dimension, int(subscription), span, start, key, *part[0])
        parts = merged


def _entries(record: CallRecord) -> Iterator[tuple[str, str, _Figures]]:
    totals = Totals.of(record)
    figures = totals.figures
    keys = {
        "model": record.model,
        "requested_model": record.requested_model,
        "tier": record.tier,
        "class": record.task_class,
        "rule": record.rule,
        "client": record.client,
        "project": record.project,
        "key": record.key,
        "team": record.team,
        "workload": record.workload,
        "conversation": record.conversation,
    }
    yield from ((dimension, key, figures) for dimension, key in keys.items())
    # A lever with no column gets rows of its own, so that a new one needs no migration.
    for lever, usd in totals.other_levers.items():
        saved = Totals(saved_usd=usd).figures
        yield "lever", lever, saved
        yield from ((f"{dimension}/{lever}", key, saved) for dimension, key in keys.items())
    if totals.estimated:
        estimated = Totals(requests=1, actual_usd=record.actual_usd).figures
        yield from ((f"{dimension}/{ESTIMATED}", key, estimated) for dimension, key in keys.items())
    if not record.project:
        yield "stand_in", project_of(record), figures
    if miss := record.miss:
        yield "miss", f"{miss.cause} {'' if miss.cause == 'expired' else miss.where}", figures
    if wrong := record.correction:
        counted = Totals(requests=totals.requests).figures
        yield "correction", f"{wrong.task_class} {wrong.tier} {wrong.rule}", counted
    for lever in record.limited:
        yield "limited", lever, figures
    if record.upstream_fault:
        yield "upstream_fault", record.upstream_fault, figures
    if record.effort:
        estimate = Totals(requests=totals.requests, saved_usd=record.effort_estimate_usd)
        yield "effort", record.effort, estimate.figures
    for name, tokens in record.tokens_saved.items():
        yield "format", name, Totals(tokens_saved=tokens).figures
    for preset, usd in record.would_save.items():
        yield "would_save", preset, Totals(saved_usd=usd).figures
