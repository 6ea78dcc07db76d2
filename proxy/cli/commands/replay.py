"""`tokenthrift replay`"""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from proxy.cli.commands.options import context_option, until_option
from proxy.cli.commands.shared import user_errors
from proxy.ledger.period import Period
from routing_rules.errors import did_you_mean, printable, quote

if TYPE_CHECKING:
    from proxy.recordings.bundles.files import Bundle
    from proxy.recordings.replay.reading import Library
    from proxy.recordings.replay.recording import ClientCache

_COMPARED = ("lossless", "balanced", "aggressive")
_CAUSES_SHOWN = 10


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--rules",
    "rules_sources",
    metavar="PRESET_OR_FILE",
    multiple=True,
    help="Repeat it to compare, and to list the turns that change."
    "  [default: lossless, balanced and aggressive; with --json or --emit, balanced]",
)
@click.option(
    "--model",
    help="The model or tier that the client asks for. Codex rollouts need one."
    "  [default: as recorded]",
)
@click.option(
    "--client-cache",
    type=click.Choice(["none", "5m", "1h"], case_sensitive=False),
    help="The client's own markers, on its last system block and its last block."
    "  [default: as recorded]",
)
@click.option(
    "--since", metavar="WHEN", help="Start at 30d or 4w ago, a month (2026-12), a date or a time."
)
@until_option
@context_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure, unrounded, as JSON.")
@click.option(
    "--emit",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write each upstream call to this file, prompts included, as a line of JSON.",
)
def command(
    paths: Sequence[Path],
    rules_sources: Sequence[str],
    model: str | None,
    client_cache: "ClientCache | None",
    since: str | None,
    until: str | None,
    maps: bool,
    as_json: bool,
    emit: Path | None,
) -> None:
    """Show what the gateway would have saved on recorded traffic.

    PATHS are files or folders of Claude Code transcripts, Codex rollouts, captures, conversations
    or timing traces. With none, it reads Claude Code's own folder. It needs no key and no network.

    Given a bundle from `export` and nothing else, it makes the recorded decisions again, and fails
    if they differ.
    """
    from rich.console import Console

    from proxy.collector import collect_rarely
    from proxy.recordings.replay.reading import read_recordings
    from proxy.recordings.replay.runner import Client
    from proxy.recordings.replay.summary import compare, progress_bars
    from proxy.recordings.replay.summary_view import render
    from proxy.recordings.replay.workers import WorkerError
    from proxy.reporting.display import json_text
    from routing_rules.loader import load_rules

    bundle = _sole_bundle(paths)
    if bundle and not any((rules_sources, model, client_cache, since, until, maps, emit)):
        _reproduce_bundle(bundle, as_json)
        return
    if emit and len(rules_sources) > 1:
        raise click.UsageError("--emit takes one --rules")
    try:
        period = Period.parse(since, until, time.time())
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    model = _model_named(model) if model else None
    usual = ("balanced",) if as_json or emit else _COMPARED
    with user_errors():
        rule_sets = [load_rules(source) for source in rules_sources or usual]
    if bundle and not (rules_sources and (as_json or emit)):
        at_start = [replace(rules, name="recorded") for rules in bundle.rules.values()][:1]
        rule_sets = [*at_start, *(rule_sets if rules_sources else ())] or rule_sets
    paths = paths or [_claude_code_folder()]

    with progress_bars() as progress, collect_rarely():
        library = read_recordings(paths, period, partial(progress.track, description="reading"))
        if not model:
            library.leave_out("codex", "Codex requests, which need --model haiku, sonnet or opus")
        _require_recordings(library, paths, period)
        with _emit_file(emit) as file, user_errors(WorkerError):
            client = Client(model, client_cache)
            comparing = compare(library, rule_sets, client, period, progress, file, maps)
            summaries = asyncio.run(comparing)

    if not as_json:
        by_turn = bool(rules_sources) and len(summaries) > 1
        Console().print(render(library.recordings, summaries, by_turn))
    elif len(summaries) == 1:
        click.echo(json_text(summaries[0].to_json()))
    else:
        click.echo(json_text([summary.to_json() for summary in summaries]))


def _model_named(name: str) -> str:
    from proxy.recordings.replay.models import CURRENT, in_catalogue
    from routing_rules.catalogue import Catalogue

    model = CURRENT.get(name.lower(), name)
    if model != "auto" and not in_catalogue(model):
        fix = did_you_mean(model, Catalogue().ids)
        raise click.UsageError(printable(f"--model {quote(model)} is not in the catalogue: {fix}"))
    return model


def _claude_code_folder() -> Path:
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "projects"
    if not folder.is_dir():
        raise click.UsageError(printable(f"name a file or folder to replay: there is no {folder}"))
    return folder


def _require_recordings(library: "Library", paths: Sequence[Path], period: Period) -> None:
    if not library.recordings:
        when = "" if period == Period() else " for that period"
        lines = [f"no recorded requests{when} in {', '.join(map(str, paths))}"]
        lines += [f"  left out: {what}: {count:,}" for what, count in library.left_out.items()]
        lines += [f"  {skipped}" for skipped in library.skipped[:_CAUSES_SHOWN]]
        raise click.ClickException("\n".join(map(printable, lines)))


@contextmanager
def _emit_file(path: Path | None) -> Iterator[BinaryIO | None]:
    from proxy.recordings.replay.reading import read_recordings

    if path is None:
        yield None
        return
    if read_recordings([path]).recordings:
        raise click.UsageError(printable(f"--emit would overwrite the recordings in {path}"))
    try:
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            yield file
    except OSError as error:
        raise click.ClickException(printable(f"cannot write {path}: {error.strerror}")) from None


def _sole_bundle(paths: Sequence[Path]) -> "Bundle | None":
    from proxy.recordings.bundles.files import BundleError, is_bundle, read_bundle

    with user_errors(BundleError):
        return read_bundle(paths[0]) if len(paths) == 1 and is_bundle(paths[0]) else None


def _reproduce_bundle(bundle: "Bundle", as_json: bool) -> None:
    from rich.console import Console

    from proxy.recordings.bundles.files import BundleError
    from proxy.recordings.bundles.reproduction import render, reproduce
    from proxy.reporting.display import json_text

    with user_errors(BundleError):
        result = asyncio.run(reproduce(bundle))
    if as_json:
        click.echo(json_text(result))
    else:
        Console().print(render(result))
    if not result.matches:
        raise click.exceptions.Exit(1)
