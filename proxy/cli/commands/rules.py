"""`tokenthrift rules`: start a rules file, check one, or print its JSON Schema."""

import json
import shlex
from importlib import resources
from pathlib import Path

import click

from proxy.cli.commands.shared import user_errors
from routing_rules.errors import printable

_SCHEMA_NAME = "tokenthrift.schema.json"


@click.group("rules")
def command() -> None:
    """Start or check a rules file."""


@command.command()
@click.argument("file", default="tokenthrift.yaml", type=click.Path(dir_okay=False, path_type=Path))
def init(file: Path) -> None:
    """Write a commented rules file, with a schema for editors beside it.

    FILE is tokenthrift.yaml unless given. Nothing is ever overwritten.
    """
    from routing_rules.loader import PRESETS

    if file.name == _SCHEMA_NAME or str(file).lower() in PRESETS:
        raise click.ClickException(f"The name {file.name} is taken. Use one that ends in .yaml.")
    starter = resources.files("routing_rules").joinpath("starter.yaml").read_text(encoding="utf-8")
    if not _create(file, f"# yaml-language-server: $schema=./{_SCHEMA_NAME}\n{starter}"):
        raise click.ClickException(f"{_shown(file)} already exists. Edit it, or name another file.")
    click.echo(f"Wrote {_shown(file)}")
    schema_file = file.with_name(_SCHEMA_NAME)
    if _create(schema_file, _schema_text()):
        click.echo(f"Wrote {_shown(schema_file)}, for completion in editors")
    else:
        click.echo(f"Kept {_shown(schema_file)}; `tokenthrift rules schema` prints the current one")
    click.echo(f"\nNext: tokenthrift serve --rules {_shown(file)}")


@command.command()
@click.argument("source", metavar="[PRESET_OR_FILE]", envvar="TOKENTHRIFT_RULES", required=False)
def check(source: str | None) -> None:
    """Show what the rules do and what looks wrong, and run the file's examples.

    Exits with 1 on an error, or if an example fails.

    With no argument, checks what `serve` would use: TOKENTHRIFT_RULES, or else balanced.
    """
    from routing_rules.examples import failed_examples
    from routing_rules.loader import load_rules
    from routing_rules.summary import summarize

    with user_errors():
        rule_set = load_rules("balanced" if source is None else source)
    click.echo(summarize(rule_set))
    for warning in rule_set.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if source is None and Path("tokenthrift.yaml").exists():
        click.echo("\nTo check the file here: tokenthrift rules check tokenthrift.yaml")
    failures, total = list(failed_examples(rule_set)), len(rule_set.examples)
    for failure in failures:
        click.echo(f"Failed: {failure}", err=True)
    if total:
        click.echo(f"Examples {total - len(failures)} of {total} pass")
    if failures:
        raise click.exceptions.Exit(1)


@command.command()
def schema() -> None:
    """Print the JSON Schema of a rules file."""
    click.echo(_schema_text(), nl=False)


def _schema_text() -> str:
    from routing_rules.schema import json_schema

    return json.dumps(json_schema(), indent=2) + "\n"


def _create(path: Path, text: str) -> bool:
    """Writes a new file. Returns False if it already exists."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise click.ClickException(f"Cannot write {_shown(path)}: {error.strerror}.") from None
    return True


def _shown(path: Path) -> str:
    return printable(shlex.quote(str(path)))
