"""`tokenthrift approve`"""

import getpass
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy.cli.commands.options import ledger_options
from proxy.cli.commands.shared import read_database, write_database
from proxy.ledger.period import timestamp
from routing_rules.errors import printable, quote

if TYPE_CHECKING:
    from proxy.storage.pauses import Pause

_LONGEST_TEXT = 500


def _check_text(_context: click.Context, _option: click.Parameter, value: str | None) -> str:
    text = (value or "").strip()
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        raise click.BadParameter(f"give one line of up to {_LONGEST_TEXT} characters")
    return text


@click.command("approve")
@click.argument("ids", nargs=-1)
@click.option(
    "--by", metavar="NAME", callback=_check_text, show_default="your login", help="Who approves."
)
@click.option("--note", callback=_check_text, help="Kept in the ledger with the approval.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@ledger_options
def command(
    ids: tuple[str, ...], by: str, note: str, as_json: bool, data_dir: Path, database: str
) -> None:
    """Let a paused conversation go on. With no ID, list those that wait.

    An ID is a pause's, or a conversation's to approve all of its pauses.
    """
    from proxy.reporting.display import json_text
    from proxy.storage import pauses

    found = read_database(data_dir, database, pauses.waiting)
    if ids:
        wanted = {each.strip().lower() for each in ids}
        found = [pause for pause in found if {pause.id, pause.conversation} & wanted]
        if unknown := wanted.difference(*({pause.id, pause.conversation} for pause in found)):
            problem = f"nothing waits under {quote(min(unknown))}, so nothing was approved"
            raise click.ClickException(f"{problem}. `tokenthrift approve` lists what waits.")
        by, now, chosen = by or _login(), time.time(), found
        found = write_database(
            data_dir,
            database,
            lambda db: [each for each in chosen if pauses.approve(db, each.id, by, note, now)],
        )
    if as_json:
        click.echo(json_text([_as_json(pause) for pause in found]))
        return
    for pause in found:
        click.echo(f"Approved by {by}: {_line(pause)}" if ids else _line(pause))
    if not found:
        click.echo("Nothing waits for approval.")


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise click.UsageError("your login has no name; say who approves with --by") from None


def _as_json(pause: "Pause") -> dict[str, str]:
    names = ("id", "conversation", "key", "project", "gate", "reason")
    return {name: getattr(pause, name) for name in names} | {"paused": timestamp(int(pause.at))}


def _line(pause: "Pause") -> str:
    shown = _as_json(pause)
    whose = [f"{name} {shown[name]}" for name in ("key", "project", "conversation") if shown[name]]
    return printable(
        f"{pause.id}  {shown['paused']}  {pause.gate}: {pause.reason} ({', '.join(whose)})"
    )
