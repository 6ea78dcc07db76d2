"""Replacing booked calls' dollars, a little at a time, so that it can run beside gateways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from proxy.ledger.record import CallRecord
from proxy.storage import codec, rollups
from proxy.storage.database import Database, Sql, select_among

_READ_AT_ONCE = 2000
_WRITTEN_AT_ONCE = 200
_SIGN = b"priced"
"""Stored records leave out defaults, so only those with `priced` or `priced_as` set hold this."""

Pricer = Callable[[CallRecord], CallRecord]


@dataclass(slots=True)
class Repricing:
    calls: int = 0
    before_usd: float = 0.0
    after_usd: float = 0.0
    estimated: int = 0
    unpriced: int = 0
    """These two count the calls that are left so."""


async def reprice(database: Database, price: Pricer) -> Repricing:
    """Changes each call and its rollups in one transaction, so it may be stopped and run again."""
    done, after = Repricing(), 0
    while rows := await database.read(partial(_next_rows, after)):
        after, stale = rows[-1][0], []
        for seq, stored in rows:
            if _SIGN in stored:
                new = price(old := codec.decode(stored))
                done.estimated += bool(new.priced_as)
                done.unpriced += not new.priced
                stale += [] if new is old else [seq]
        for start in range(0, len(stale), _WRITTEN_AT_ONCE):
            some = stale[start : start + _WRITTEN_AT_ONCE]
            for old, new in await database.write(partial(_replace, some, price)):
                done.calls += 1
                done.before_usd += old.actual_usd
                done.after_usd += new.actual_usd
    return done


def _next_rows(after: int, db: Sql) -> list[tuple[int, bytes]]:
    query = "SELECT seq, record FROM calls WHERE seq > ? ORDER BY seq LIMIT ?"
    return db.execute(query, (after, _READ_AT_ONCE)).fetchall()


def _replace(seqs: Sequence[int], price: Pricer, db: Sql) -> list[tuple[CallRecord, CallRecord]]:
    """Reads the calls again, since another run may have repriced them. Needs a serial write."""
    changed = {}
    for seq, stored in select_among(db, "SELECT seq, record FROM calls WHERE seq IN ({})", seqs):
        if (new := price(old := codec.decode(stored))) is not old:
            changed[seq] = old, new
    update = "UPDATE calls SET record = ? WHERE seq = ?"
    db.executemany(update, [(codec.encode(new), seq) for seq, (_, new) in changed.items()])
    query = "SELECT seq FROM not_rolled_up WHERE seq IN ({})"
    waiting = {seq for (seq,) in select_among(db, query, seqs)}
    rollups.correct(db, [pair for seq, pair in changed.items() if seq not in waiting])
    return list(changed.values())
