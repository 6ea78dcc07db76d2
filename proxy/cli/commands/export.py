"""`tokenthrift export`"""

from pathlib import Path

import click

from proxy.cli.commands.options import ledger_options
from proxy.cli.commands.shared import find_captured, opened_archive, private_output
from routing_rules.errors import printable


@click.command()
@click.argument("conversation")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The file to write, or - for standard output.  [default: ID.bundle.jsonl]",
)
@ledger_options
def command(conversation: str, output: Path | None, data_dir: Path, database: str) -> None:
    """Write a captured conversation as one bundle, for `replay`.

    CONVERSATION is a conversation's ID, a call's ID or a session, or enough of its start to tell
    it from the others. The bundle holds prompts. It needs `serve --capture`.
    """
    from proxy.recordings.bundles.files import write_bundle
    from proxy.reporting.display import counted

    with opened_archive(data_dir) as archive:
        found = find_captured(archive, conversation, data_dir, database)
    output = output or Path(f"{found.requests[0].call.conversation}.bundle.jsonl")
    with private_output(output) as write:
        write_bundle(found, write)
    held = counted(len(found.requests), "request"), counted(len(found.records), "ledger record")
    place = "standard output" if str(output) == "-" else output
    click.echo(printable(f"Wrote {' and '.join(held)} to {place}. It holds prompts."), err=True)
