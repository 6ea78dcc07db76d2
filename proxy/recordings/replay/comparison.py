"""Replays one library under several sets of rules, with progress and a log of the calls."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import msgspec
from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

from proxy.ledger.period import Period
from proxy.recordings.replay.baseline import RUNS, Baseline, measure
from proxy.recordings.replay.reading import Library
from proxy.recordings.replay.runner import Client, UpstreamCall, replay
from proxy.recordings.replay.summary import Summary
from routing_rules.errors import printable
from routing_rules.loader import RuleSet


def progress_bars() -> Progress:
    """On standard error, and only if that is a terminal."""
    console = Console(stderr=True)
    _, *columns = Progress.get_default_columns()
    name = TextColumn("{task.description}", markup=False)
    return Progress(
        name, *columns, console=console, transient=True, disable=not console.file.isatty()
    )


async def compare(
    library: Library,
    rule_sets: Sequence[RuleSet],
    client: Client,
    period: Period,
    progress: Progress,
    emit: BinaryIO | None,
    maps: bool,
) -> list[Summary]:
    def on_call(task: TaskID, call: UpstreamCall, body: bytes) -> None:
        progress.advance(task, call.kind == "request")
        if emit:
            line = {"conversation": call.conversation, "t": call.t, "kind": call.kind}
            emit.write(msgspec.json.encode(line | {"body": msgspec.Raw(body)}) + b"\n")

    requests = sum(len(recording.times) for recording in library.recordings)
    direct_task = progress.add_task("without the gateway", total=requests * RUNS)
    tasks = [progress.add_task(printable(rules.name), total=requests) for rules in rule_sets]
    baselines: dict[Client, Baseline] = {}
    summaries = []
    for rules, task in zip(rule_sets, tasks, strict=True):
        # Only the gateway knows the model `auto`, and its rules say what that is compared with.
        alone = replace(client, model=client.model and rules.rules.baseline_model(client.model))
        if alone not in baselines:
            advance = partial(progress.advance, direct_task)
            baselines[alone] = await measure(library.recordings, alone, advance)
        with _only_errors_logged():
            result = await replay(library.recordings, rules, client, partial(on_call, task))
        baseline = baselines[alone]
        baseline.apply_to(result, rules.catalogue)
        summaries.append(await Summary.of(rules.name, result, baseline, library, period, maps))
    return summaries


@contextmanager
def _only_errors_logged() -> Iterator[None]:
    """The gateway's warnings are for whoever runs it on live traffic."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
