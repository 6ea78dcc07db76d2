"""`tokenthrift report`"""

import time
from pathlib import Path

import click

from proxy.cli.commands.options import context_option, ledger_options, until_option
from proxy.cli.commands.shared import user_errors
from proxy.ledger.period import Period
from proxy.ledger.totals import GROUPINGS, Grouping

_GROUPS_IN_A_TABLE = 20


@click.command()
@ledger_options
@click.option(
    "--since",
    metavar="WHEN",
    help="Start at 12h, 7d or 4w ago, today, yesterday, a month (2026-12), a date or a time.",
)
@until_option
@click.option(
    "--by",
    type=click.Choice(GROUPINGS, case_sensitive=False),
    default="model",
    show_default=True,
    help="How to group the calls.",
)
@context_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure, unrounded, as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each group, as CSV.")
def command(
    data_dir: Path,
    database: str,
    since: str | None,
    until: str | None,
    by: Grouping,
    as_json: bool,
    as_csv: bool,
    maps: bool,
) -> None:
    """Show what was spent and saved.

    Days, months and times are UTC. It works beside a running gateway.
    """
    from rich.console import Console

    from proxy.reporting.display import json_text
    from proxy.reporting.report import ASSUMPTION, Report
    from proxy.reporting.report_view import render
    from proxy.storage.store import open_books

    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if maps and as_csv:
        raise click.UsageError("--context has no CSV form: use --json")
    try:
        period = Period.parse(since, until, time.time())
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    with user_errors(), open_books(data_dir, database) as ledger:
        limit = None if as_json or as_csv else _GROUPS_IN_A_TABLE
        report = Report.read(ledger, period, by, limit, maps)

    if as_json:
        click.echo(json_text(report.to_json()))
    elif as_csv:
        click.echo(report.to_csv().encode(), nl=False)
        click.echo(f"Times are UTC. {ASSUMPTION}", err=True)
    else:
        Console().print(render(report))
