"""Opening the ledger: at a PostgreSQL URL if there is one, or else in the data folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.storage import sqlite
from proxy.storage.base import StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.database import Database, Sql
from proxy.storage.sqlite import SqliteDatabase
from proxy.storage.store import SqlStore

if TYPE_CHECKING:
    from proxy.storage.postgres import PostgresServer


def open_store(data_dir: Path, database_url: str = "") -> SqlStore:
    """Opens a gateway's store, creating or upgrading its tables."""
    if database_url:
        return SqlStore(_server(database_url).open(), data_dir, remote=True)
    return SqlStore(SqliteDatabase.open(data_dir, as_gateway=True), data_dir)


def memory_store() -> SqlStore:
    return SqlStore(SqliteDatabase.in_memory(), None)


def open_database(data_dir: Path, database_url: str = "") -> Database:
    """Opens the database for a command that writes, without making it `shared`."""
    if database_url:
        return _server(database_url).open()
    return SqliteDatabase.open(data_dir, as_gateway=False)


def open_snapshot(data_dir: Path, database_url: str = "") -> AbstractContextManager[Sql]:
    """Opens the database for a command that only reads. It blocks, and creates nothing."""
    return _server(database_url).snapshot() if database_url else sqlite.snapshot(data_dir)


@contextmanager
def open_books(data_dir: Path, database_url: str = "") -> Iterator[SqlBooks]:
    """The ledger as it stands now. A running gateway is not disturbed."""
    with open_snapshot(data_dir, database_url) as db:
        yield SqlBooks(db)


def _server(url: str) -> "PostgresServer":
    try:
        from proxy.storage.postgres import PostgresServer
    except ImportError as error:
        raise StorageError(
            "--database needs the PostgreSQL driver."
            " Fix: in a clone, uv tool install '.[postgresql]'"
        ) from error
    return PostgresServer(url)
