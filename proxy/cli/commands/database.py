"""`tokenthrift database`"""

import asyncio
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

import click

from proxy.cli.commands.options import env_option, ledger_options, rules_option
from proxy.cli.commands.shared import user_errors
from proxy.ledger.period import DAY, timestamp


@click.group("database")
def command() -> None:
    """Move the ledger to PostgreSQL, reprice calls, or remove what is old."""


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


@command.command()
@ledger_options
@rules_option
@user_errors()
def reprice(data_dir: Path, database: str, rules_source: str) -> None:
    """Price unpriced and estimated calls at the prices that are known now.

    Give it the gateway's rules. Calls that had a price of their own keep it. It works beside
    running gateways, and running it again changes nothing.
    """
    from proxy.accounting.repricing import repriced
    from proxy.reporting.display import dollars
    from proxy.storage import repricing
    from proxy.storage.store import open_database, open_snapshot
    from routing_rules.loader import load_rules

    catalogue = load_rules(rules_source).catalogue
    catalogue.warm()

    async def run() -> None:
        with open_snapshot(data_dir, database):
            pass  # So that a mistyped place is an error, and not a new ledger.
        async with aclosing(open_database(data_dir, database)) as opened:
            done = await repricing.reprice(opened, partial(repriced, catalogue=catalogue))
        change = f", from {dollars(done.before_usd)} to {dollars(done.after_usd)}"
        click.echo(f"Calls repriced: {done.calls:,}{change if done.calls else ''}")
        if done.estimated or done.unpriced:
            click.echo(
                f"Still estimated: {done.estimated:,}. Still unpriced: {done.unpriced:,}."
                " Give their models' prices under `models`, and pass that file as --rules."
            )

    asyncio.run(run())
