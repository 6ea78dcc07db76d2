"""What each preset saves on recorded sessions, beside what the user could have had for free.

uv run python -m benchmarks.savings [DATA_FOLDER]

Every figure compares two of the simulator's bills: the client alone, and through the gateway.
"""

import asyncio
import logging
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from benchmarks.data import CORPUS_AUTHORS, authors, data_argument
from benchmarks.lifetimes import compare
from benchmarks.tables import heading, row
from proxy.recordings.replay import baseline
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.recording import ClientCache, Recording
from proxy.recordings.replay.runner import Client, Result, replay
from routing_rules.loader import RuleSet, load_rules

MODEL = "claude-opus-5-6"
PRESETS = ("lossless", "balanced", "aggressive")
FREE = {"one_hour_ttl": "The 1-hour TTL", "always_sonnet": "Always Sonnet"}
CODING = CORPUS_AUTHORS
UNCACHED = ("livemcpbench", "tau-bench-airline", "tau2-bench")
REAL_OUTPUT_COUNTS = ("JanDeDobbeleer-oh-my-posh", "desplega-ai-agent-swarm")

Bills = dict[str, float]


def rules_from(text: str) -> RuleSet:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rules.yaml"
        path.write_text(text)
        return load_rules(str(path))


async def run(
    recordings: Sequence[Recording],
    rules: RuleSet | None,
    cache: ClientCache | None,
    model: str | None = MODEL,
) -> Result:
    result = await replay(recordings, rules, Client(model, cache))
    if result.refused:
        raise click.ClickException(f"refused: {result.refused[0]}")
    return result


async def bills_of(recordings: Sequence[Recording], cache: ClientCache | None) -> Bills:
    alone = await baseline.measure(recordings, Client(MODEL, cache))
    bills = {"direct": alone.direct.billed_usd} | alone.alternatives
    for name in PRESETS:
        bills[name] = (await run(recordings, load_rules(name), cache)).billed_usd
    return bills


async def fidelity_of(recordings: Sequence[Recording]) -> Bills:
    """On the recorded models."""
    recorded = baseline.Recorded()
    direct = await replay(recordings, None, on_exchange=recorded.add)
    unlogged = baseline.DirectCosts(direct, recorded, {}).assumed.values()
    return {
        "recorded": recorded.usd or 0.0,
        "baseline": direct.billed_usd,
        "unlogged": sum(each.usd for each in unlogged),
        "misses": sum(each.usd for each in recorded.misses.values()),
    }


def measure_author(data: Path, author: str) -> Bills:
    logging.disable(logging.WARNING)
    recordings = authors(data, only=author)[author]
    bills = asyncio.run(bills_of(recordings, None))
    is_transcript = recordings[0].format == "transcript"
    return bills | asyncio.run(fidelity_of(recordings)) if is_transcript else bills


def saved(bills: Bills, name: str) -> float:
    return 1 - bills[name] / bills["direct"]


def show_savings(title: str, rows: Mapping[str, Bills]) -> None:
    heading(title, "", "Direct", *(f"`{name}`" for name in PRESETS), *FREE.values())
    for label, bills in rows.items():
        shares = (f"{saved(bills, name):z.1%}" for name in (*PRESETS, *FREE))
        row(label, f"${bills['direct']:.2f}", *shares)


def show_fidelity(rows: Mapping[str, Bills]) -> None:
    columns = ("Recorded", "Baseline", "Difference", "Of which unlogged calls", "Own misses")
    heading("Replay beside the recorded cost", "", *columns)
    for author, each in rows.items():
        recorded, replayed = each["recorded"], each["baseline"]
        shares = (replayed / recorded - 1, each["unlogged"] / recorded)
        figures = (f"{share:+z.1%}" for share in shares)
        misses = f"{each['misses'] / recorded:.0%}"
        row(author, f"${recorded:.2f}", f"${replayed:.2f}", *figures, misses)


@click.command(help=__doc__)
@data_argument
@click.option(
    "--timing/--no-timing", default=False, help="Also compare lifetimes on timing traces."
)
def main(data: Path, timing: bool) -> None:
    logging.disable(logging.WARNING)
    names = list(authors(data))
    with ProcessPoolExecutor() as pool:
        by_author = dict(zip(names, pool.map(partial(measure_author, data), names), strict=True))
    pooled = {
        name: sum(bills[name] for bills in by_author.values())
        for name in ("direct", *PRESETS, *FREE)
    }
    show_savings("Claude Code, caching as recorded", by_author | {"All": pooled})
    logged = {author: bills for author, bills in by_author.items() if "recorded" in bills}
    show_fidelity(logged)

    corpus = read_recordings([data / "corpus" / "conversations"]).recordings
    uncached = asyncio.run(bills_of([each for each in corpus if each.source in UNCACHED], "none"))
    show_savings("Other clients", {"API agents with no markers": uncached})

    targets = {
        "the baseline is within 5% of the recorded cost": all(
            abs(logged[author]["baseline"] / logged[author]["recorded"] - 1) <= 0.05
            for author in REAL_OUTPUT_COUNTS
        ),
        "lossless loses at most 1% for any author": all(
            saved(bills, "lossless") >= -0.01 for bills in by_author.values()
        ),
        "balanced loses for no author": all(saved(b, "balanced") >= 0 for b in by_author.values()),
        "lossless saves 72% with no markers": saved(uncached, "lossless") >= 0.72,
    }
    missed = [target for target, is_met in targets.items() if not is_met]
    if timing:
        missed += asyncio.run(compare(read_recordings([data / "corpus" / "timing"]).recordings))
    if missed:
        raise click.ClickException("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
