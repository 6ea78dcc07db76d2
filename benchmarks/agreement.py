"""Does the simulator's cache hit and miss where the provider's did?

    uv run python -m benchmarks.agreement [DATA_FOLDER]

Every recording with times and Anthropic `usage` goes straight to the simulator, with the recorded
model and the cache lifetime that the recording shows. A request is a hit if it reads at least 90%
of the previous request's prompt from the cache (or of its own prompt, if that is smaller or there
is none before it). Both sides are judged by that one rule, each on its own token counts.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.data import data_argument
from benchmarks.tables import heading, row
from proxy.ledger.record import Usage
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.recording import Recording
from proxy.recordings.replay.runner import replay

TARGET = 0.95
HIT_SHARE = 0.9


@dataclass(frozen=True)
class Comparison:
    source: str
    first: bool
    recorded_hit: bool
    simulated_hit: bool


def hits(usages: Sequence[Usage]) -> Iterator[bool]:
    for previous, usage in zip([usages[0], *usages], usages, strict=False):
        yield usage.cache_read >= HIT_SHARE * min(previous.prompt, usage.prompt) > 0


async def compare(recordings: Sequence[Recording]) -> list[Comparison]:
    comparisons = []
    for recording in recordings:
        recorded = [exchange.usage or Usage() for exchange in recording.exchanges()]
        if recording.times_assumed or not any(usage.cache_write for usage in recorded):
            continue
        [played] = (await replay([recording], rules=None)).played
        simulated = [call.usage for call in played.calls]
        pairs = zip(hits(recorded), hits(simulated), strict=True)
        comparisons += [
            Comparison(recording.source, number == 0, *pair) for number, pair in enumerate(pairs)
        ]
    return comparisons


def agreement(comparisons: Sequence[Comparison]) -> float:
    return sum(each.recorded_hit == each.simulated_hit for each in comparisons) / len(comparisons)


def show(name: str, comparisons: Sequence[Comparison]) -> None:
    misses = [each for each in comparisons if not each.recorded_hit]
    later_misses = [each for each in misses if not each.first]
    cells = [
        f"{agreement(group):.1%} of {len(group):,}" if group else "none"
        for group in (comparisons, misses, later_misses)
    ]
    row(name, *cells, f"{1 - len(misses) / len(comparisons):.1%}")


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    heading(
        "Agreement with recorded usage",
        "Recordings",
        "All requests",
        "Recorded misses",
        "Those after the first request",
        'Guessing "hit"',
    )
    lowest = 1.0
    for kind in ("conversations", "timing"):
        comparisons = asyncio.run(compare(read_recordings([data / "corpus" / kind]).recordings))
        if not comparisons:
            raise click.ClickException(f"no recorded usage in {data / 'corpus' / kind}")
        for source in sorted({each.source for each in comparisons}):
            show(f"{kind}: {source}", [c for c in comparisons if c.source == source])
        show(f"{kind}, pooled", comparisons)
        lowest = min(lowest, agreement(comparisons))
    if lowest < TARGET:
        raise click.ClickException(f"pooled agreement is {lowest:.1%}, under {TARGET:.0%}")


if __name__ == "__main__":
    main()
