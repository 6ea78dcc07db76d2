"""The SQL that SQLite and PostgreSQL both take, so that each query is written once.

Parameters are `?`, and are text, bytes, numbers or None: store a flag as 0 or 1. In an upsert,
name the old value in full (`SET n = table.n + excluded.n`). Give a subquery in FROM a name.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_VALUES_PER_QUERY = 500
_ROWS_PER_INSERT = 64


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Sql(Protocol):
    """A blocking database connection."""

    def execute(self, statement: str, values: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Database(Protocol):
    """A database that never makes the event loop wait for I/O. Any failure is a `StorageError`.

    Every wait is bounded. A write that was not answered in time may have happened all the same.
    """

    @property
    def place(self) -> str:
        """Its name in messages, which holds no password."""
        ...

    @property
    def shared(self) -> bool:
        """Whether another gateway process may write to it. It can turn true at any time."""
        ...

    def read(self, work: Callable[[Sql], T]) -> Awaitable[T]:
        """Runs `work` outside any transaction, so it still works when the disk is full."""
        ...

    def write(self, work: Callable[[Sql], T], *, serial: bool = True) -> Awaitable[T]:
        """Runs `work` in a transaction. It may be run again after a rollback.

        Serial writes run one at a time across all processes, so they can read and then write.
        Work that is only inserts and upserts, in order of key, need not be serial.
        """
        ...

    def snapshot(self) -> AbstractContextManager[Sql]:
        """The database at one moment, for reports. It blocks, and may be used from any thread."""
        ...

    async def aclose(self) -> None:
        """Finishes the work handed over so far."""
        ...


def select_among(db: Sql, query: str, values: Sequence[Any], *before: Any) -> Iterator[Any]:
    """The rows of a query whose `IN ({})` takes any number of values, after `before`."""
    for start in range(0, len(values), _VALUES_PER_QUERY):
        some = values[start : start + _VALUES_PER_QUERY]
        yield from db.execute(query.format(", ".join("?" * len(some))), (*before, *some))


def insert_all(db: Sql, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Runs an insert with `VALUES {}` on many rows at a time, and gives what it is `RETURNING`.

    That spares a trip to the server for each. In an upsert, no two rows may have the same key.
    """
    returned = []
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        result = db.execute(statement.format(places), [value for row in some for value in row])
        if "RETURNING" in statement:
            returned += result.fetchall()
    return returned
