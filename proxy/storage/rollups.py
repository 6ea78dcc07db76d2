"""Running totals by day, hour and five minutes, so that a report need not read every call.

Calls are rolled up in batches, which costs a fraction of doing it for each. `meta.rolled_up_to`
moves in the same transaction, and readers add the few calls beyond it themselves.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import astuple

from proxy.ledger.period import DAY, HOUR
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.storage import codec

SPANS = (DAY, HOUR, 300)
BATCH = 256
FIGURES = Totals.__struct_fields__
KEY_COLUMNS = ("dimension", "subscription", "span", "start", "key")

_COLUMNS = (*KEY_COLUMNS, *FIGURES)
VALUES = f"({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_ADD = (
    f"INSERT INTO rollups {VALUES} ON CONFLICT ({', '.join(KEY_COLUMNS)}) DO UPDATE SET "
    + ", ".join(f"{figure} = {figure} + excluded.{figure}" for figure in FIGURES)
)

_Figures = tuple[float, ...]


def catch_up(db: sqlite3.Connection) -> None:
    """Roll up the calls that are waiting, once they make a batch. Call it in a transaction."""
    done, last = db.execute(
        "SELECT rolled_up_to, (SELECT max(seq) FROM calls) FROM meta"
    ).fetchone()
    if last is None or last - done < BATCH:
        return
    waiting = db.execute("SELECT record FROM calls WHERE seq > ?", (done,)).fetchall()
    db.executemany(_ADD, rows((codec.decode(record) for (record,) in waiting), SPANS))
    db.execute("UPDATE meta SET rolled_up_to = ?", (last,))


def rows(records: Iterable[CallRecord], spans: Sequence[int]) -> Iterator[tuple[object, ...]]:
    """What these calls add to the rollups of each span. Spans are given longest first."""
    finest = spans[-1]
    parts: defaultdict[tuple[str, bool, int, str], list[_Figures]] = defaultdict(list)
    for record in records:
        start = int(record.at // finest) * finest
        for dimension, key, figures in _entries(record):
            parts[dimension, record.subscription, start, key].append(figures)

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
    figures = astuple(Totals.of(record))
    yield "model", record.model, figures
    yield "requested_model", record.requested_model, figures
    yield "tier", record.tier, figures
    yield "class", record.task_class, figures
    yield "rule", record.rule, figures
    yield "client", record.client, figures
    yield "project", record.project, figures
    yield "conversation", record.conversation, figures
    if miss := record.miss:
        yield "miss", f"{miss.cause} {'' if miss.cause == 'expired' else miss.where}", figures
    for name, tokens in record.tokens_saved.items():
        yield "format", name, astuple(Totals(tokens_saved=tokens))
    for preset, usd in record.would_save.items():
        yield "would_save", preset, astuple(Totals(saved_usd=usd))
