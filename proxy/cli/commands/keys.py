"""`tokenthrift keys`"""

import re
import time
from pathlib import Path

import click

from proxy.cli.commands.options import ledger_options
from proxy.cli.commands.shared import read_database, user_errors, write_database
from proxy.ledger.period import deadline, timestamp
from routing_rules.errors import printable

_NAME = re.compile(r"\w[\w .@/+-]{0,63}")
_RESOURCE = re.compile(r"[a-z_]{1,64}")


def _check_name(_context: click.Context, _option: click.Parameter, value: str | None) -> str:
    if value is not None and not _NAME.fullmatch(value := value.strip()):
        raise click.BadParameter("use up to 64 letters, digits, spaces and . @ / + - _")
    return value or ""


def _check_resources(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str:
    names = {name.strip().lower() for value in given for name in value.split(",")}
    if not all(map(_RESOURCE.fullmatch, names)) or "messages" in names:
        raise click.BadParameter("name a resource of the API, such as files, batches or containers")
    return " ".join(sorted(names))


def _check_expiry(
    _context: click.Context, _option: click.Parameter, when: str | None
) -> float | None:
    try:
        return None if when is None else deadline(when, time.time())
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


@click.group("keys")
def command() -> None:
    """Issue and revoke the keys that clients use in place of the provider's."""


@command.command()
@click.argument("name", callback=_check_name)
@click.option("--team", callback=_check_name, help="For reports and budgets.")
@click.option(
    "--project",
    callback=_check_name,
    help="For reports and budgets. Without it, the client may name one.",
)
@click.option(
    "--expires",
    metavar="WHEN",
    callback=_check_expiry,
    help="Stop working in 12h, 30d or 4w, at a time, or after a date (UTC).",
)
@click.option("--rules", metavar="PRESET_OR_FILE", help="Its own rules, in place of the gateway's.")
@click.option(
    "--allow",
    metavar="RESOURCE",
    multiple=True,
    callback=_check_resources,
    help="Let it use files, batches, containers or the like, which all keys share.",
)
@ledger_options
def create(
    name: str,
    team: str,
    project: str,
    expires: float | None,
    rules: str | None,
    allow: str,
    data_dir: Path,
    database: str,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from proxy.server.access.keyring import digest_of, new_secret
    from proxy.storage.keys import Key, add_key
    from routing_rules.loader import load_rules

    source = ""
    if rules:
        with user_errors():
            ruleset = load_rules(rules)
        source = str(ruleset.files[0]) if ruleset.files else ruleset.name
    secret = new_secret()
    key = Key(
        digest_of(secret), name, team, project, source, allow, time.time(), expires_at=expires
    )
    if not write_database(data_dir, database, lambda db: add_key(db, key)):
        raise click.ClickException(f"there is a key named {name}. Revoke it, or use another name.")
    click.echo(secret)
    ending = "" if expires is None else f", which expires at {timestamp(expires)}"
    click.echo(f"Made the key {name}{ending}. Only its hash is kept, so copy it now.", err=True)


@command.command("list")
@ledger_options
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
def list_keys(data_dir: Path, database: str, as_json: bool) -> None:
    """Show every key, revoked and expired ones included."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from proxy.reporting.display import json_text
    from proxy.storage.keys import all_keys

    keys = read_database(data_dir, database, all_keys)
    rows = [
        {
            "name": key.name,
            "team": key.team,
            "project": key.project,
            "rules": key.rules,
            "allow": key.allowed.split(),
            "created": timestamp(int(key.created_at)),
            "revoked": None if key.revoked_at is None else timestamp(int(key.revoked_at)),
            "expires": None if key.expires_at is None else timestamp(key.expires_at),
        }
        for key in sorted(keys, key=lambda key: (key.name, key.created_at))
    ]
    if as_json:
        click.echo(json_text(rows))
    elif rows:
        table = Table(box=None)
        for heading in rows[0]:
            table.add_column(heading, overflow="fold")
        for row in rows:
            cells = (" ".join(v) if isinstance(v, list) else str(v or "") for v in row.values())
            table.add_row(*(Text(printable(cell)) for cell in cells))
        Console().print(table)
    else:
        click.echo("There are no keys. `tokenthrift keys create NAME` makes one.")


@command.command()
@click.argument("name", callback=_check_name)
@ledger_options
def revoke(name: str, data_dir: Path, database: str) -> None:
    """Stop a key from working, on every node, within a second."""
    from proxy.storage.keys import all_keys, revoke_key

    keys = read_database(data_dir, database, all_keys)
    if all(key.name != name for key in keys):
        # Not quoted, in case it is the key itself.
        raise click.ClickException("no key has that name; `tokenthrift keys list` shows them")
    was_live = write_database(data_dir, database, lambda db: revoke_key(db, name, time.time()))
    click.echo(f"Revoked {name}." if was_live else f"{name} was revoked already.")
