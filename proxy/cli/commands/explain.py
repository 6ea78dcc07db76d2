"""`tokenthrift explain`"""

from pathlib import Path

import click

from proxy.cli.commands.options import ledger_options
from proxy.cli.commands.shared import user_errors

_MATCHES_SHOWN = 5


@click.command()
@click.argument("call_id", metavar="ID")
@ledger_options
@click.option("--json", "as_json", is_flag=True, help="Print the whole record as JSON.")
def command(call_id: str, data_dir: Path, database: str, as_json: bool) -> None:
    """Show what was decided for one request, and why.

    ID is the request's ledger ID, from the reply's headers, or enough of its start to tell it
    from the others. `last` is the newest request.
    """
    from rich.console import Console

    from proxy.reporting import call_view
    from proxy.reporting.display import json_text
    from proxy.storage.store import open_books

    call_id = call_id.strip()
    if not call_id:
        raise click.UsageError("the ID is empty")
    is_last = call_id.lower() == "last"
    with user_errors(), open_books(data_dir, database) as ledger:
        if is_last:
            found = list(filter(None, [ledger.newest_request()]))
        else:
            found = ledger.find_calls(call_id, _MATCHES_SHOWN)
            found = found or ledger.find_calls(call_id.lower(), _MATCHES_SHOWN)
    if not found:
        where = "at --database" if database else f"in {data_dir}"
        wanted = "request yet" if is_last else f"call whose ID starts with {call_id!r}"
        raise click.ClickException(
            f"the ledger {where} has no {wanted}. A call is booked when its reply ends."
        )
    if len(found) > 1:
        matches = ", ".join(record.id for record in found)
        raise click.ClickException(f"several IDs start with {call_id!r}, such as {matches}")

    if as_json:
        click.echo(json_text(call_view.to_json(found[0])))
    else:
        Console().print(call_view.render(found[0]))
