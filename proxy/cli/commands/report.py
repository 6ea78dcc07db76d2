"""`tokenthrift report`"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy.cli.commands.options import context_option, ledger_options, until_option
from proxy.cli.commands.shared import user_errors
from proxy.ledger.filters import Filter
from proxy.ledger.period import Period
from proxy.ledger.totals import GROUPINGS, Grouping
from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.reporting.report_calls import CallExport

_GROUPS_IN_A_TABLE = 20
_GROUPING = click.Choice(GROUPINGS, case_sensitive=False)


def _read_groupings(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[Grouping]:
    names = (name.strip() for value in given for name in value.split(","))
    return list(dict.fromkeys(_GROUPING.convert(name, option, context) for name in names))


def _read_filter(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> Filter:
    try:
        return Filter.parse(given)
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


@click.command()
@ledger_options
@click.option(
    "--since",
    metavar="WHEN",
    help="Start at 12h, 7d or 4w ago, now, today, yesterday, month (this one), a month such as"
    " 2026-12, a date or a time.",
)
@until_option
@click.option(
    "--by",
    metavar="NAME,...",
    multiple=True,
    callback=_read_groupings,
    help=f"Group the calls by one or more of: {', '.join(GROUPINGS)}.  [default: model]",
)
@click.option(
    "--where",
    metavar="FIELD=VALUE",
    multiple=True,
    callback=_read_filter,
    help="Count only these calls, as in project=shop. Repeat it for more fields or values.",
)
@click.option("--calls", is_flag=True, help="Print a row for each call: CSV, unless --json.")
@click.option("--all", "whole", is_flag=True, help="Also show lines worth less than a cent.")
@context_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure, unrounded, as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each group, as CSV.")
def command(
    data_dir: Path,
    database: str,
    since: str | None,
    until: str | None,
    by: list[Grouping],
    where: Filter,
    calls: bool,
    whole: bool,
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
    from proxy.reporting.report_calls import CallExport
    from proxy.reporting.report_view import CENT, pruned_notes, render
    from proxy.storage.store import open_books

    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if maps and as_csv:
        raise click.UsageError("--context has no CSV form: use --json")
    if calls and (by or maps):
        raise click.UsageError("--calls lists single calls, so it takes no --by or --context")
    if maps and where:
        raise click.UsageError("--context cannot be filtered: it lists each project apart")
    try:
        period = Period.parse(since, until, time.time())
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    scans = calls or bool(where) or len(by) > 1
    with user_errors(), open_books(data_dir, database, scans) as ledger:
        if calls:
            _print_calls(CallExport(ledger, period, where), where, as_json)
            return
        groupings, limit = by or ["model"], None if as_json or as_csv else _GROUPS_IN_A_TABLE
        if scans:
            report = Report.scan(ledger, period, groupings, where, limit, maps)
        else:
            report = Report.read(ledger, period, groupings[0], limit, maps)

    if as_json:
        click.echo(json_text(report.to_json()))
    elif as_csv:
        click.echo(report.to_csv().encode(), nl=False)
        click.echo("\n".join((*pruned_notes(report), f"Times are UTC. {ASSUMPTION}")), err=True)
    else:
        Console().print(render(report, 0.0 if whole else CENT, every_group=bool(by)))


def _print_calls(export: "CallExport", where: Filter, as_json: bool) -> None:
    from proxy.reporting.display import counted
    from proxy.reporting.report import ASSUMPTION
    from proxy.reporting.wording import pruned_note

    for part in export.as_json() if as_json else export.as_csv():
        # While the ledger is open, an OSError that got out would be blamed on it.
        try:
            click.echo(part.encode(), nl=False)
        except BrokenPipeError:
            raise SystemExit(1) from None
        except OSError as error:
            raise click.ClickException(f"cannot write the calls: {error.strerror}") from None
    notes = [f"Listed {counted(export.count, 'call')}{f' whose {where}' if where else ''}."]
    notes += [
        pruned_note(pruned, subscription, "They have no rows, but `report` has their totals.")
        for subscription, pruned in zip((False, True), export.pruned, strict=True)
        if pruned.has_calls
    ]
    if batches := len(export.outstanding):
        notes.append(f"Left out: {counted(batches, 'outstanding batch', 'outstanding batches')}.")
    if unsettled := sum(call.calls for call in export.unsettled):
        notes.append(f"Left out: {counted(unsettled, 'unsettled call')}, which `report` lists.")
    for note in (*notes, f"Times are UTC. {ASSUMPTION}"):
        click.echo(printable(note), err=True)
