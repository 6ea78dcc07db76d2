"""What the commands share: error messages, the ledger, the captures and output files."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from routing_rules.errors import RulesError, printable

if TYPE_CHECKING:
    from proxy.recordings.capture.archive import Archive, Found
    from proxy.storage.database import Sql, T

_FAULTS_SHOWN = 5


@contextmanager
def user_errors(*others: type[Exception]) -> Iterator[None]:
    """Shows errors in the rules, storage or network settings, and `others`, with no traceback."""
    from proxy.http import NetworkSettingError
    from proxy.storage.base import StorageError

    expected: tuple[type[Exception], ...] = (RulesError, StorageError, NetworkSettingError, *others)
    try:
        yield
    except expected as error:
        raise click.ClickException(printable(str(error))) from None


def read_database(data_dir: Path, url: str, work: "Callable[[Sql], T]") -> "T":
    """Runs `work` on a snapshot. Unlike `write_database`, it never creates a ledger."""
    from proxy.storage.store import open_snapshot

    with user_errors(), open_snapshot(data_dir, url) as db:
        return work(db)


def write_database(data_dir: Path, url: str, work: "Callable[[Sql], T]") -> "T":
    import asyncio

    from proxy.storage.store import open_database

    async def run() -> "T":
        async with aclosing(open_database(data_dir, url)) as database:
            return await database.write(work)

    with user_errors():
        return asyncio.run(run())


@contextmanager
def opened_archive(data_dir: Path) -> "Iterator[Archive]":
    from proxy.recordings.capture.archive import Archive, ArchiveError

    with user_errors(ArchiveError):
        archive = Archive(data_dir)
        try:
            yield archive
        finally:
            for fault in list(archive.skipped)[:_FAULTS_SHOWN]:
                click.echo(printable(f"skipped {fault}"), err=True)


def find_captured(archive: "Archive", name: str, data_dir: Path, database: str) -> "Found":
    from proxy.storage.store import open_books

    if not (name := name.strip().encode(errors="replace").decode()):
        raise click.UsageError("the conversation's name is empty")
    with open_books(data_dir, database) as ledger:
        return archive.find(name, ledger)


@contextmanager
def private_output(path: Path) -> Iterator[Callable[[bytes], object]]:
    """Opens an owner-only file that appears only once whole, or standard output for `-`."""
    if str(path) == "-":
        yield sys.stdout.buffer.write
        return
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as pipe:
                yield pipe.write
            return
        descriptor, partial = tempfile.mkstemp(".part", ".", path.resolve().parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file.write
            Path(partial).replace(path.resolve())
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise click.ClickException(printable(f"cannot write {path}: {error.strerror}")) from None
