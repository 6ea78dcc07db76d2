"""`tokenthrift recall`"""

from pathlib import Path

import click

from proxy.cli.commands.options import data_dir_option
from proxy.cli.commands.shared import opened_archive

_MAX_QUERY_CHARACTERS = 1_000


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000),
    default=10,
    show_default=True,
    help="The most conversations to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the matches as JSON.")
@data_dir_option
def command(query: tuple[str, ...], limit: int, as_json: bool, data_dir: Path) -> None:
    """Search past handoffs and captured conversations.

    QUERY is plain text in any language, with no operators. A passage matches if it has every
    word. It needs `serve --capture`.
    """
    from datetime import UTC, datetime

    from rich.console import Console

    from proxy.recordings.handoff.recall import search
    from proxy.reporting.display import json_text, plain

    text = " ".join(query).strip()
    if not 0 < len(text) <= _MAX_QUERY_CHARACTERS:
        raise click.UsageError(f"give a query of 1 to {_MAX_QUERY_CHARACTERS:,} characters")
    with opened_archive(data_dir) as archive:
        matches = search(archive, text)[:limit]
    if as_json:
        click.echo(json_text(matches))
        return
    console = Console(soft_wrap=True)
    for match in matches:
        when = f"{datetime.fromtimestamp(match.at, UTC):%Y-%m-%d %H:%M} UTC"
        about = "  ".join(filter(None, (match.conversation, when, match.project)))
        console.print(plain(about, "bold"))
        for excerpt in match.excerpts:
            console.print(plain(f"  {excerpt.source}: {excerpt.text}"))
    if matches:
        console.print(plain("To pick one up: tokenthrift handoff ID", "dim"))
    else:
        console.print(plain("No handoff or captured conversation has all of those words."))
