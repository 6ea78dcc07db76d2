"""One use of the database, for the commands that change it beside a running gateway."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

import click

from proxy.storage.base import StorageError
from proxy.storage.database import Sql, T
from proxy.storage.opening import open_database, open_snapshot


def read(data_dir: Path, url: str, work: Callable[[Sql], T]) -> T:
    """Unlike `write`, it makes no ledger where there is none."""
    try:
        with open_snapshot(data_dir, url) as db:
            return work(db)
    except StorageError as error:
        raise click.ClickException(str(error)) from None


def write(data_dir: Path, url: str, work: Callable[[Sql], T]) -> T:
    async def run() -> T:
        async with aclosing(open_database(data_dir, url)) as database:
            return await database.write(work)

    try:
        return asyncio.run(run())
    except StorageError as error:
        raise click.ClickException(str(error)) from None
