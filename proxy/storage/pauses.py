"""The conversations that gates have paused, and who let them go on."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from proxy.storage.database import Sql, select_among

TABLES = (
    """CREATE TABLE pauses (
        id TEXT PRIMARY KEY, subject TEXT NOT NULL, conversation TEXT NOT NULL, gate TEXT NOT NULL,
        reason TEXT NOT NULL, key TEXT NOT NULL, project TEXT NOT NULL, at REAL NOT NULL,
        approved_at REAL, approved_by TEXT NOT NULL, note TEXT NOT NULL, booked INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX pauses_open ON pauses (subject) WHERE booked = 0",
)


class Pause(Struct, frozen=True):
    id: str
    subject: str
    """What is paused: a client's session, or else one conversation."""
    conversation: str
    gate: str
    reason: str
    key: str
    project: str
    at: float
    approved_at: float | None = None
    approved_by: str = ""
    note: str = ""
    booked: int = 0
    """1 once a call in the ledger carries the approval."""


_COLUMNS = ", ".join(Pause.__struct_fields__)
_SELECT = f"SELECT {_COLUMNS} FROM pauses WHERE"
_WAITING = "booked = 0 AND approved_at IS NULL"


def find(db: Sql, subject: str, ids: Sequence[str]) -> dict[str, Pause]:
    """A subject's open pauses, and any that have these IDs."""
    rows = db.execute(f"{_SELECT} booked = 0 AND subject = ?", (subject,)).fetchall()
    rows += select_among(db, _SELECT + " id IN ({})", ids)
    return {row[0]: Pause(*row) for row in rows}


def add(db: Sql, pauses: Iterable[Pause]) -> None:
    marks = ", ".join("?" * len(Pause.__struct_fields__))
    db.executemany(f"INSERT INTO pauses ({_COLUMNS}) VALUES ({marks})", list(map(astuple, pauses)))


def waiting(db: Sql) -> list[Pause]:
    return [Pause(*row) for row in db.execute(f"{_SELECT} {_WAITING} ORDER BY at, id").fetchall()]


def count_waiting(db: Sql) -> dict[str, int]:
    """Paused conversations, by gate."""
    query = f"SELECT gate, count(DISTINCT subject) FROM pauses WHERE {_WAITING} GROUP BY gate"
    return dict(db.execute(query).fetchall())


def approve(db: Sql, pause_id: str, by: str, note: str, now: float) -> bool:
    """Approves a pause. Returns False if somebody else already has."""
    update = f"UPDATE pauses SET approved_at = ?, approved_by = ?, note = ? WHERE {_WAITING}"
    return db.execute(f"{update} AND id = ?", (now, by, note, pause_id)).rowcount > 0


def mark_booked(db: Sql, ids: Iterable[str]) -> None:
    db.executemany("UPDATE pauses SET booked = 1 WHERE id = ?", [(each,) for each in ids])


def sweep(db: Sql, before: float) -> None:
    db.execute("DELETE FROM pauses WHERE at < ?", (before,))
