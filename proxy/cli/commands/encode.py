"""`tokenthrift encode`"""

import json
import re
import sys
from typing import BinaryIO

import click

_TITLES = {"original": "as it came", "json": "compact JSON", "toon": "TOON"}
_PREVIEW_LINES = 10
_PREVIEW_CHARACTERS = 240
# JSON may hold these raw inside strings, where an escape means the same. A terminal acts on them.
_CONTROLS = re.compile(r"[\x7f-\x9f]")


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--print",
    "printed",
    type=click.Choice(["auto", "json", "toon"], case_sensitive=False),
    help="Print only this encoding. `auto` is the one that would be chosen.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def command(file: BinaryIO, printed: str | None, as_json: bool) -> None:
    """Compare a JSON file's formats and token counts.

    FILE may be - for standard input. The choice is made with the default settings.
    """
    from proxy.reporting.display import json_text
    from serializers import Policy, choose, compact, reencode, toon
    from serializers.tokens import count_tokens

    if printed and as_json:
        raise click.UsageError("choose one of --print and --json")
    text = _read_json(file)
    encoding = choose(text, Policy())
    chosen = encoding.format if encoding else "original"
    forms = {
        "original": text,
        "json": reencode(text, compact.ENCODER),
        "toon": reencode(text, toon.ENCODER),
    }
    if printed:
        _print_form(chosen if printed == "auto" else printed, forms)
        return
    tokens = {name: None if form is None else count_tokens(form) for name, form in forms.items()}
    if as_json:
        click.echo(json_text({"version": 1, "chosen": chosen, "tokens": tokens}))
    else:
        _print_comparison(forms, tokens, chosen)


def _read_json(file: BinaryIO) -> str:
    from serializers.choice import MAX_CHARACTERS
    from serializers.exact import parse

    name = click.format_filename(getattr(file, "name", "<stdin>"))
    too_long = click.ClickException(
        f"{name} is over the limit of {MAX_CHARACTERS:,} characters; the gateway leaves it as it is"
    )
    max_bytes = 4 * (MAX_CHARACTERS + 1)
    content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise too_long
    try:
        text = content.decode(json.detect_encoding(content))
        if len(text) > MAX_CHARACTERS:
            raise too_long
        parse(text)
    except UnicodeDecodeError as error:
        problem = f"byte {error.start} is not valid {error.encoding.upper()}. Save it as UTF-8."
        raise click.ClickException(f"{name}: {problem}") from None
    except json.JSONDecodeError as error:
        place = f"{name}, line {error.lineno}, column {error.colno}"
        raise click.ClickException(f"{place}: not one JSON document ({error.msg})") from None
    except ValueError as error:
        raise click.ClickException(f"{name}: {error}") from None
    return text


def _print_form(name: str, forms: dict[str, str | None]) -> None:
    form = forms[name]
    if form is None:
        raise click.ClickException(f"{_TITLES[name]} cannot hold this data exactly")
    if sys.stdout.isatty():
        form = _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", form)
    click.echo(form.encode(), nl=not form.endswith("\n"))


def _print_comparison(
    forms: dict[str, str | None], tokens: dict[str, int | None], chosen: str
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from proxy.reporting.display import plain
    from serializers import Policy

    comparison = Table(box=box.SQUARE, expand=True, show_lines=True)
    counts, previews = [], []
    for name, form in forms.items():
        title = _TITLES[name] + (" (chosen)" if name == chosen else "")
        comparison.add_column(title, ratio=1, overflow="fold")
        count, original = tokens[name], tokens["original"]
        change = (
            f" ({count / original - 1:+.1%})" if count and original and name != "original" else ""
        )
        counts.append(f"{count:,} tokens{change}" if count else "cannot hold this data exactly")
        whole = form or ""
        lines = whole[:_PREVIEW_CHARACTERS].expandtabs(2).splitlines()
        cut = len(whole) > _PREVIEW_CHARACTERS or len(lines) > _PREVIEW_LINES
        previews.append(Text("\n").join(map(plain, lines[:_PREVIEW_LINES] + ["..."] * cut)))
    comparison.add_row(*counts)
    comparison.add_row(*previews)

    policy = Policy()
    console = Console(highlight=False)
    console.print(comparison)
    console.print(
        f"Counts are o200k tokens. TOON is chosen for a table of {policy.toon_min_rows} or more"
        f" rows, if it saves {policy.toon_min_saving:.0%} on compact JSON.",
        style="dim",
    )
