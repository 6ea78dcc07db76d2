"""Copying a SQLite ledger into PostgreSQL. No gateway will use the copy until it is whole."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from proxy.storage.base import StorageError
from proxy.storage.database import Database, Sql

_AT_ONCE = 1000
_ANNOUNCED = "CASE WHEN encoder != '' THEN used_at END"
"""Nodes copy the announced records for use in outages, and the first release's SQLite has none."""
_NUMBERED_COLUMNS = (
    "SELECT table_name, column_name FROM information_schema.columns"
    " WHERE table_schema = current_schema() AND is_identity = 'YES'"
)


async def move(source: Sql, target: Database, on_table: Callable[[str, int], None]) -> bool:
    """Copies the ledger, resuming after an interruption. Returns False if it was already there.

    Only calls resume. The other tables are copied afresh, since their rows can have changed.
    """
    names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'meta' ORDER BY name"
    tables = [name for (name,) in source.execute(names)]
    (salt,) = source.execute("SELECT salt FROM meta").fetchone()
    last_call = await target.write(partial(_begin, salt, tables))
    if last_call is None:
        if await target.read(_salt) == salt:
            return False
        raise StorageError(f"{target.place} already holds another ledger. Name an empty database.")
    for table in tables:
        columns = ", ".join(row[1] for row in source.execute(f"PRAGMA table_info({table})"))
        rest = f" WHERE seq > {last_call} ORDER BY seq" if table == "calls" else ""
        values = columns.replace("announced_at", _ANNOUNCED) if table == "rewrites" else columns
        rows = iter(source.execute(f"SELECT {values} FROM {table}{rest}"))
        while some := list(islice(rows, _AT_ONCE)):
            await target.write(partial(_insert, f"{table} ({columns})", some))
        on_table(table, source.execute(f"SELECT count(*) FROM {table}").fetchone()[0])
    await target.write(_finish)
    return True


def _salt(db: Sql) -> Any:
    return db.execute("SELECT salt FROM meta").fetchone()[0]


def _begin(salt: bytes, tables: Sequence[str], db: Sql) -> int | None:
    """The number of the last call that is there, or None if the database is not ours to fill."""
    is_resumed = _salt(db) == salt and db.execute("SELECT moving FROM meta").fetchone()[0]
    if not is_resumed and any(db.execute(f"SELECT 1 FROM {t} LIMIT 1").fetchone() for t in tables):
        return None
    db.execute("UPDATE meta SET salt = ?, moving = 1", (salt,))
    db.execute(f"TRUNCATE {', '.join(table for table in tables if table != 'calls')}")
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM calls").fetchone()[0])


def _insert(into: str, rows: Sequence[Sequence[Any]], db: Sql) -> None:
    db.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _finish(db: Sql) -> None:
    for table, column in db.execute(_NUMBERED_COLUMNS).fetchall():
        go_on = f"SELECT setval(pg_get_serial_sequence(?, ?), max({column})) FROM {table}"
        db.execute(go_on, (table, column))
    db.execute("UPDATE meta SET moving = 0")
