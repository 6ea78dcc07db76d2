"""Removing what is old, a little at a time, so that it can run beside gateways."""

from functools import partial
from typing import Literal, NamedTuple

from proxy.ledger.period import DAY
from proxy.ledger.unsettled import BATCH_PREFIX
from proxy.storage import rollups, schema
from proxy.storage.database import Database, Sql

MIN_UNUSED_DAYS = 90
"""A rewrite record stays at least this long after its last use: a conversation can be resumed."""

_BATCH_DAYS = 30
"""Results can be read again for 29 days. Their calls keep them from being booked twice."""
_AT_ONCE = 2000


class PruneCounts(NamedTuple):
    calls: int
    rewrites: int


async def prune(database: Database, before: float, now: float) -> PruneCounts:
    """Removes the calls before that time, keeping their totals, and unused rewrite records."""
    while await database.write(partial(rollups.catch_up, at_least=1)) >= rollups.BATCH:
        pass
    old_calls = (
        "DELETE FROM calls WHERE seq IN (SELECT seq FROM calls WHERE at < ?"
        f" AND (at < {now - _BATCH_DAYS * DAY:.0f}"
        f" OR substr(id, 1, {len(BATCH_PREFIX)}) <> '{BATCH_PREFIX}')"
        f" AND seq NOT IN (SELECT seq FROM not_rolled_up) LIMIT {_AT_ONCE})"
    )
    calls = rewrites = 0
    while removed := await database.write(partial(_count, old_calls, before), serial=False):
        calls += removed
    for statement in schema.EXPIRING:
        await database.write(partial(_count, statement, before))

    unused_since, after = min(before, now - MIN_UNUSED_DAYS * DAY), b""
    while True:
        some = partial(sweep, table="rewrites", after=after, unused_since=unused_since)
        removed, after = await database.write(some, serial=False)
        rewrites += removed
        if not after:
            return PruneCounts(calls, rewrites)


def sweep(
    db: Sql, table: Literal["states", "rewrites"], after: bytes, unused_since: float
) -> tuple[int, bytes]:
    """Removes the unused rows among the next keys. Returns how many, and the key to go on from.

    Walking the keys spares every request the upkeep of an index on the time.
    """
    ahead = f"SELECT key FROM {table} WHERE key > ? ORDER BY key LIMIT 1 OFFSET {_AT_ONCE}"
    last = [key for (key,) in db.execute(ahead, (after,))]
    remove = f"DELETE FROM {table} WHERE used_at < ? AND key > ?{' AND key <= ?' * len(last)}"
    return db.execute(remove, (unused_since, after, *last)).rowcount, b"".join(last)


def _count(statement: str, before: float, db: Sql) -> int:
    return db.execute(statement, (before,)).rowcount
