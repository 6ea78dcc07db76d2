"""The compaction tax, context debt and re-read rate of recorded coding sessions.

uv run python -m benchmarks.rework [DATA_FOLDER]

The conversations go through the gateway unchanged. Each ends at a compaction if it met one, so no
conversation shows both sides. The timing traces do, but they hold sizes and no content.
"""

import asyncio
import gzip
import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
from msgspec.structs import astuple

from benchmarks.data import data_argument
from benchmarks.savings import CODING, MODEL, rules_from
from benchmarks.tables import heading, row
from proxy.ledger.observation import Observation, Parts, Work
from proxy.planning.context_history import COMPARED_ROUNDS
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import Client, Played, replay
from proxy.reporting.display import dollars, share
from proxy.reporting.wording import LABELS, figure

UNCHANGED = "extends: lossless\nholdout: 1\n"
Json = dict[str, Any]


def lines_of(folder: Path) -> Iterator[Json]:
    for source in CODING:
        with gzip.open(folder / f"{source}.jsonl.gz") as file:
            yield from map(json.loads, file)


def observations(played: Iterable[Played]) -> list[Observation]:
    return [record.context for each in played for record in each.records if record.context]


def rounds(played: Played) -> list[Work]:
    return [seen.work for seen in observations([played]) if seen.work]


def ends_at_compaction(conversation: Json, trace: list[Json]) -> bool:
    """Its last request is found in its session's trace by its recorded usage."""
    last = conversation["usage"][-1]
    return any(
        request["usage"] == last and following["after_compaction"]
        for request, following in pairwise(trace)
    )


def same_reads(conversation: Json) -> int:
    """Counted apart from the gateway: reads with the arguments of an earlier, successful one."""
    blocks = [block for message in conversation["messages"] for block in message["content"]]
    worked = {b["tool_use_id"] for b in blocks if "tool_use_id" in b and not b.get("is_error")}
    reads = [
        json.dumps(block["input"], sort_keys=True)
        for block in blocks
        if block.get("name") == "Read" and block["id"] in worked
    ]
    return len(reads) - len(set(reads))


def show_rework(played: Sequence[Played], conversations: dict[str, Json]) -> None:
    columns = ("Conversations", "File reads", "Re-reads", "With the same arguments")
    heading("Re-reads and context debt", "Source", *columns, "Debt: files", "Debt: text", "Of bill")
    for sources in (*([source] for source in CODING), CODING):
        own = [each for each in played if each.recording.source in sources]
        work = Work.sum(work for each in own for work in rounds(each))
        debts = [seen.debt for seen in observations(own) if seen.debt]
        files, text = sum(d.file_usd for d in debts), sum(d.text_usd for d in debts)
        same = sum(same_reads(conversations[each.recording.id]) for each in own)
        row(
            "both" if len(sources) > 1 else f"`{sources[0]}`",
            len(own),
            work.reads,
            share(work.rereads, work.reads),
            share(same, work.reads),
            dollars(files, 2),
            dollars(text, 2),
            share(files + text, sum(each.billed_usd for each in own)),
        )
    parts = [
        sum(part) for part in zip(*(astuple(s.parts) for s in observations(played)), strict=True)
    ]
    heading("Where prompt tokens go", *(LABELS[name] for name in Parts.__struct_fields__))
    row(*(share(part, sum(parts)) for part in parts))


def show_tax(played: Sequence[Played], ended: set[str]) -> None:
    resumed = [p for p in played if observations([p])[0].before_compaction is not None]
    fresh = [p for p in played if observations([p])[0].opens]
    groups = {
        "Before": [rounds(p)[-COMPARED_ROUNDS:] for p in played if p.recording.id in ended],
        "After": [rounds(p)[:COMPARED_ROUNDS] for p in resumed],
        "A fresh start": [rounds(p)[:COMPARED_ROUNDS] for p in fresh],
        "All rounds": [rounds(p) for p in played],
    }
    sums = [Work.sum(work for part in group for work in part) for group in groups.values()]
    heading("Compaction tax", "", *groups)
    row("Conversations", *map(len, groups.values()))
    row("Tool calls, errors, reads", *(f"{w.calls:,}, {w.errors}, {w.reads}" for w in sums))
    for name in Work().measures:
        row(LABELS[name], *(figure(name, work.measures[name]) for work in sums))


def show_traces(traces: Iterable[list[Json]]) -> None:
    """Only compactions with a full run of requests on each side, and no other among them."""
    pairs = []
    for trace in traces:
        cuts = [0, *(n for n, r in enumerate(trace) if r["after_compaction"]), len(trace)]
        for start, cut, end in zip(cuts, cuts[1:], cuts[2:], strict=False):
            if min(cut - start, end - cut) > COMPARED_ROUNDS:
                sizes = [request["prompt_tokens"] for request in trace]
                before = sizes[cut - 1] - sizes[cut - 1 - COMPARED_ROUNDS]
                after = sizes[cut + COMPARED_ROUNDS] - sizes[cut]
                pairs.append((sizes[cut - 1], sizes[cut], before, after))
    if not pairs:
        return
    medians = [f"{statistics.median(column):,.0f}" for column in zip(*pairs, strict=True)]
    heading(f"Timing traces: medians of {len(pairs)} compactions", "", "Before", "After")
    row("Prompt tokens", *medians[:2])
    row(f"Tokens taken in over {COMPARED_ROUNDS} requests", *medians[2:])
    print(f"\nMore was taken in after than before in {sum(a > b for *_, b, a in pairs)} of them.")


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    corpus = data / "corpus"
    try:
        conversations = {each["id"]: each for each in lines_of(corpus / "conversations")}
        traces = {each["id"]: each["requests"] for each in lines_of(corpus / "timing")}
    except OSError as error:
        raise click.ClickException(f"cannot read the corpus: {error}") from None
    paths = [corpus / "conversations" / f"{source}.jsonl.gz" for source in CODING]
    recordings = read_recordings(paths).recordings
    result = asyncio.run(replay(recordings, rules_from(UNCHANGED), Client(MODEL)))
    if result.refused:
        raise click.ClickException(f"refused: {result.refused[0]}")
    ended = {n for n, each in conversations.items() if ends_at_compaction(each, traces.get(n, []))}
    show_rework(result.played, conversations)
    show_tax(result.played, ended)
    show_traces(traces.values())


if __name__ == "__main__":
    main()
