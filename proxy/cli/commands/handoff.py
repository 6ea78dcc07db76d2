"""`tokenthrift handoff`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy.cli.commands.options import ledger_options, upstream_option
from proxy.cli.commands.shared import find_captured, opened_archive, private_output
from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.recordings.handoff.document import Handoff
    from proxy.recordings.handoff.history import Event


@click.command()
@click.argument("conversation")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="The file to write.  [default: standard output]",
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON, as a .json file gets anyway.")
@click.option(
    "--max-chars",
    type=click.IntRange(1_000, 100_000),
    default=8_000,
    show_default=True,
    help="The most characters that the Markdown may have. JSON holds the same.",
)
@click.option(
    "--refine", is_flag=True, help="Have a cheap model improve it, with ANTHROPIC_API_KEY."
)
@click.option("--model", help="The model for --refine.  [default: the balanced preset's Haiku]")
@upstream_option
@ledger_options
def command(
    conversation: str,
    output: Path,
    as_json: bool,
    max_chars: int,
    refine: bool,
    model: str | None,
    upstream: str,
    data_dir: Path,
    database: str,
) -> None:
    """Write the state of a conversation's work, for a fresh context to start from.

    CONVERSATION is a conversation's ID, a call's ID or a session, or enough of its start to tell
    it from the others. It needs `serve --capture`, and no model unless --refine is given.
    """
    from proxy.recordings.handoff.document import fitted, to_markdown
    from proxy.recordings.handoff.extraction import extract
    from proxy.recordings.handoff.history import events_of, main_line
    from proxy.recordings.handoff.recall import save_handoff
    from proxy.reporting.display import json_text

    if model and not refine:
        raise click.UsageError("--model is for --refine")
    with opened_archive(data_dir) as archive:
        requests = main_line(find_captured(archive, conversation, data_dir, database).requests)
    events, last = events_of(requests), requests[-1].call
    handoff = fitted(extract(events, last.conversation, last.at), max_chars)
    if refine:
        handoff = fitted(_refined(handoff, events, upstream, model, max_chars), max_chars)
    as_json = as_json or output.suffix.lower() == ".json"
    with private_output(output) as write:
        write((json_text(handoff) + "\n" if as_json else to_markdown(handoff)).encode())
    try:
        save_handoff(archive, handoff)
    except OSError as error:
        problem = f"`recall` will not find it: cannot write to {archive.folder}: {error.strerror}"
        click.echo(printable(problem), err=True)


def _refined(
    plain: "Handoff", events: "list[Event]", upstream: str, model: str | None, max_chars: int
) -> "Handoff":
    import asyncio

    from proxy.recordings.handoff.refining import refine

    key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
    refined = asyncio.run(refine(plain, events, upstream, key, model, max_chars))
    click.echo(printable(refined.report), err=True)
    return refined.handoff
