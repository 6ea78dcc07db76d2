"""`tokenthrift database`"""

import asyncio
import time
from contextlib import aclosing
from pathlib import Path

import click

from proxy.cli.commands.options import env_option, ledger_options
from proxy.cli.commands.shared import user_errors
from proxy.ledger.period import DAY, timestamp


@click.group("database")
def command() -> None:
    """Move the ledger to PostgreSQL, or remove what is old."""


@command.command()
@ledger_options
@user_errors()
def move(data_dir: Path, database: str) -> None:
    """Copy the data folder's ledger into an empty PostgreSQL database.

    Rewrite records and keys go too, so conversations carry on. Stop the gateway first. If the
    command is interrupted, run it again. The data folder is left as it is.
    """
    from proxy.storage import moving, sqlite
    from proxy.storage.store import open_database

    if not database:
        raise click.UsageError("say where to with --database postgresql://user@host/name")
    if sqlite.is_served(data_dir):
        raise click.ClickException(f"a gateway is running on {data_dir}. Stop it first.")

    async def run() -> None:
        with sqlite.snapshot(data_dir) as source:
            async with aclosing(open_database(data_dir, database)) as target:
                moved = await moving.move(source, target, lambda t, n: click.echo(f"{n:>12,}  {t}"))
        state = "is now" if moved else "was already"
        click.echo(f"The ledger {state} at {target.place}. Give `serve` the same --database.")

    asyncio.run(run())


@command.command()
@ledger_options
@env_option(
    "--keep-days",
    type=click.IntRange(1, 36_500),
    required=True,
    help="Keep the calls of today and of this many days (UTC) before it.",
)
@user_errors()
def prune(data_dir: Path, database: str, keep_days: int) -> None:
    """Remove old calls, and keep their totals.

    A rewrite record goes only once it has been unused for that long, and for at least 90 days. It
    works beside running gateways.
    """
    from proxy.storage import retention
    from proxy.storage.store import open_database, open_snapshot

    now = time.time()
    before = (now // DAY - keep_days) * DAY

    async def run() -> None:
        with open_snapshot(data_dir, database):
            pass  # So that a mistyped place is an error, and not a new ledger.
        async with aclosing(open_database(data_dir, database)) as opened:
            removed = await retention.prune(opened, before, now)
        click.echo(f"Calls removed, from before {timestamp(before)[:10]}: {removed.calls:,}")
        click.echo(f"Unused rewrite records removed: {removed.rewrites:,}")

    asyncio.run(run())
