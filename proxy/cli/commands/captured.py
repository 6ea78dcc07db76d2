"""What the commands that read captures share."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.recordings.capture.archive import Archive, Found

_FAULTS_SHOWN = 5


@contextmanager
def opened_archive(data_dir: Path) -> "Iterator[Archive]":
    from proxy.recordings.capture.archive import Archive, ArchiveError
    from proxy.storage.base import StorageError

    try:
        archive = Archive(data_dir)
        try:
            yield archive
        finally:
            for fault in list(archive.skipped)[:_FAULTS_SHOWN]:
                click.echo(printable(f"skipped {fault}"), err=True)
    except (ArchiveError, StorageError) as error:
        raise click.ClickException(printable(str(error))) from None


def find(archive: "Archive", name: str, data_dir: Path, database: str) -> "Found":
    from proxy.storage.opening import open_books

    if not (name := name.strip().encode(errors="replace").decode()):
        raise click.UsageError("the conversation's name is empty")
    with open_books(data_dir, database) as books:
        return archive.find(name, books)


@contextmanager
def private_output(path: Path) -> Iterator[Callable[[bytes], object]]:
    """`-` is standard output. A file is its owner's alone, and appears only when it is whole."""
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
