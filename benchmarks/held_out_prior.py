"""What `lossless` saves for each author, with a prior of pauses fitted to all the others.

uv run python -m benchmarks.held_out_prior [DATA_FOLDER]
"""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import msgspec

from benchmarks.data import authors, data_argument
from benchmarks.fit_prior import Counts, attended, counts_by_author
from benchmarks.savings import Bills, run
from benchmarks.tables import heading, row
from proxy.planning.state import Tenant
from proxy.planning.traffic_stats import TrafficStats
from proxy.recordings.replay.recording import Exchange, Recording
from routing_rules.loader import load_rules


def starting_from(prior: TrafficStats, recordings: list[Recording]) -> list[Recording]:
    """The tenant's very first request brings the prior with it."""
    first = recordings[0]
    if first.dated:
        first = min(recordings, key=lambda each: each.times[0])

    def exchanges() -> Iterator[Exchange]:
        rest = first.exchanges()
        yield replace(next(rest), learned=Tenant("", attended=prior))
        yield from rest

    return [replace(each, exchanges=exchanges) if each is first else each for each in recordings]


def measure_author(data: Path, counts: dict[str, Counts], author: str) -> Bills:
    logging.disable(logging.WARNING)
    others = attended(each for name, each in counts.items() if name != author)
    recordings = starting_from(
        msgspec.convert(others, TrafficStats), authors(data, only=author)[author]
    )
    return {
        f"{name} {cache}": asyncio.run(run(recordings, rules, cache)).billed_usd
        for name, rules in (("direct", None), ("lossless", load_rules("lossless")))
        for cache in ("5m", "1h")
    }


def shares(bills: Bills) -> tuple[float, float, float]:
    short, hour = bills["direct 5m"], bills["direct 1h"]
    return 1 - bills["lossless 5m"] / short, 1 - hour / short, 1 - bills["lossless 1h"] / hour


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    sessions = authors(data)
    measure = partial(measure_author, data, counts_by_author(data, sessions))
    with ProcessPoolExecutor() as pool:
        rows = dict(zip(sessions, pool.map(measure, sessions), strict=True))
    pooled = {
        name: sum(bills[name] for bills in rows.values()) for name in next(iter(rows.values()))
    }
    columns = ("5-minute client: `lossless`", "Always the hour", "1-hour client: `lossless`")
    heading("Leaving one author out", "", *columns)
    for author, bills in (rows | {"All": pooled}).items():
        row(author, *(f"{share:z.1%}" for share in shares(bills)))
    ours, hour, _ = shares(pooled)
    if ours < hour or any(shares(bills)[2] < -0.01 for bills in rows.values()):
        raise click.ClickException("missed: lossless beats the hour, and loses 1% at most")


if __name__ == "__main__":
    main()
