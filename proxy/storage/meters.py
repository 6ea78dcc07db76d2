"""What budgets and rate limits have counted, and what requests in flight have reserved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proxy.ledger.period import DAY
from proxy.storage import codec
from proxy.storage.database import Sql

TABLES = (
    """CREATE TABLE meters (
        name TEXT, start INTEGER, subject TEXT, used REAL NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (name, start, subject)
    ) WITHOUT ROWID""",
    """CREATE TABLE holds (
        name TEXT, start INTEGER, subject TEXT, ticket TEXT, usd REAL NOT NULL,
        expires REAL NOT NULL, PRIMARY KEY (name, start, subject, ticket)
    ) WITHOUT ROWID""",
    "CREATE INDEX holds_by_ticket ON holds (ticket)",
    """CREATE TABLE settlers (
        id TEXT PRIMARY KEY, settled_to INTEGER NOT NULL, expires REAL NOT NULL
    ) WITHOUT ROWID""",
)

_IS_METER = "name = ? AND start = ? AND subject = ?"


class Meter(NamedTuple):
    """One limit's count for one key, project or the like, in the period that begins at `start`."""

    name: str
    start: int
    subject: str


class MeterIncrement(NamedTuple):
    meter: Meter
    amount: float
    expires: float
    """When the meter may be forgotten."""


def read_used(db: Sql, meter: Meter) -> float | None:
    rows = db.execute(f"SELECT used FROM meters WHERE {_IS_METER}", meter).fetchall()
    return rows[0][0] if rows else None


def read_held(db: Sql, meter: Meter, now: float) -> float:
    query = f"SELECT sum(usd) FROM holds WHERE {_IS_METER} AND expires > ?"
    return db.execute(query, (*meter, now)).fetchall()[0][0] or 0.0


def read_lapsed(db: Sql, meter: Meter, now: float) -> float:
    """The reservations that their processes have stopped renewing, which count as spent.

    They stay apart from `used`, so that a process that comes back can still settle them.
    """
    query = f"SELECT sum(usd) FROM holds WHERE {_IS_METER} AND expires <= ?"
    return db.execute(query, (*meter, now)).fetchall()[0][0] or 0.0


def top_spenders(db: Sql, name: str, start: int, limit: int, now: float) -> dict[str, float]:
    query = (
        "SELECT subject, sum(used) FROM ("
        " SELECT subject, used FROM meters WHERE name = ? AND start = ? UNION ALL"
        " SELECT subject, usd FROM holds WHERE name = ? AND start = ? AND expires <= ?"
        ") AS spent GROUP BY subject ORDER BY 2 DESC LIMIT ?"
    )
    return dict(db.execute(query, (name, start, name, start, now, limit)).fetchall())


def booked_usd(db: Sql, meter: Meter, dimension: str | None) -> float:
    """What the ledger holds for a meter's period and subject, or else for the whole gateway."""
    query = "SELECT sum(actual_usd) FROM rollups WHERE dimension = ? AND subscription = 0"
    query += f" AND span = {DAY:.0f} AND start >= ?"
    if dimension:
        rows = db.execute(f"{query} AND key = ?", (dimension, meter.start, meter.subject))
    else:
        rows = db.execute(query, ("tier", meter.start))
    usd: float = rows.fetchall()[0][0] or 0.0
    newest = "SELECT record FROM calls WHERE seq IN (SELECT seq FROM not_rolled_up)"
    for (stored,) in db.execute(newest).fetchall():
        call = codec.decode(stored)
        is_its_own = not dimension or getattr(call, dimension) == meter.subject
        if is_its_own and call.at >= meter.start and not call.subscription:
            usd += call.actual_usd
    return usd


def add(db: Sql, charges: Iterable[MeterIncrement]) -> None:
    amounts: defaultdict[Meter, float] = defaultdict(float)
    expiries = {}
    for meter, amount, expires in charges:
        amounts[meter] += amount
        expiries[meter] = expires
    db.executemany(
        "INSERT INTO meters (name, start, subject, used, expires) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (name, start, subject) DO UPDATE"
        " SET used = meters.used + excluded.used, expires = excluded.expires",
        [(*meter, amount, expiries[meter]) for meter, amount in amounts.items()],
    )


def hold(db: Sql, reservation: str, meters: Iterable[Meter], usd: float, expires: float) -> None:
    """Reserves, or renews a reservation."""
    db.executemany(
        "INSERT INTO holds (name, start, subject, ticket, usd, expires) VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (name, start, subject, ticket) DO UPDATE SET expires = excluded.expires",
        [(*meter, reservation, usd, expires) for meter in meters],
    )


def release(db: Sql, reservations: Sequence[str]) -> None:
    db.executemany(
        "DELETE FROM holds WHERE ticket = ?", [(reservation,) for reservation in reservations]
    )


def advance(db: Sql, settler: str, settled_to: int, now: float) -> int:
    """Note how many of a process's settlements are written. Returns how many already were."""
    rows = db.execute("SELECT settled_to FROM settlers WHERE id = ?", (settler,)).fetchall()
    before: int = rows[0][0] if rows else 0
    db.execute(
        "INSERT INTO settlers (id, settled_to, expires) VALUES (?, ?, ?) ON CONFLICT (id)"
        " DO UPDATE SET settled_to = excluded.settled_to, expires = excluded.expires",
        (settler, max(before, settled_to), now + 30 * DAY),
    )
    return before


def sweep(db: Sql, now: float) -> None:
    for table in ("meters", "settlers"):
        db.execute(f"DELETE FROM {table} WHERE expires < ?", (now,))
    db.execute(
        "DELETE FROM holds WHERE expires < ? AND NOT EXISTS (SELECT 1 FROM meters WHERE"
        " name = holds.name AND start = holds.start AND subject = holds.subject)",
        (now,),
    )
