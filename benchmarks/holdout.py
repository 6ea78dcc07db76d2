"""How often the holdout comparison raises a false alarm, and finds a 20% rise in requests.

uv run python -m benchmarks.holdout [DATA_FOLDER]

Sessions are made up, with heavy tails, or drawn from recorded ones and split at random.
"""

import gzip
import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import click

from benchmarks.data import DEFAULT_DATA
from benchmarks.tables import heading, row
from proxy.ledger.holdout import Comparison, Session

ARMS = ((25, 225), (100, 100), (100, 900), (300, 300), (1000, 1000))
RISE = 0.2

Draw = Callable[..., list[Session]]


def sessions(rng: Random, count: int, more_requests: float = 0.0) -> list[Session]:
    """Log-normal lengths, and dollars that grow faster than length, as a history's do."""
    made = []
    for _ in range(count):
        turns = math.ceil(rng.lognormvariate(1.2, 0.9))
        requests = round(turns * (1 + rng.lognormvariate(1.5, 0.5)) * (1 + more_requests))
        usd = 0.02 * requests**1.3 * rng.lognormvariate(0, 0.5)
        errors = int(requests * rng.betavariate(1, 20) + rng.random())
        made.append(Session(usd, 1, requests, turns, requests, errors))
    return made


def recorded(data: Path) -> list[Session]:
    """Prompt tokens stand for dollars. The traces show no tool errors."""
    found = []
    for path in sorted((data / "corpus" / "timing").glob("claude-code-*.jsonl.gz")):
        with gzip.open(path) as file:
            for requests in (json.loads(line)["requests"] for line in file):
                tokens = sum(request["prompt_tokens"] for request in requests)
                turns = sum(request["trigger"] == "user" for request in requests)
                found.append(Session(tokens, 1, len(requests), turns))
    return found


def resampled(
    pool: list[Session], rng: Random, count: int, more_requests: float = 0.0
) -> list[Session]:
    return [
        each._replace(requests=int(each.requests * (1 + more_requests) + rng.random()))
        for each in rng.choices(pool, k=count)
    ]


def rates(draw: Draw, held: int, treated: int, runs: int) -> tuple[str, str]:
    alarms = found = 0
    for seed in range(runs):
        rng = Random(seed)
        holdout = draw(rng, held)
        same = Comparison.of(holdout, draw(rng, treated)).measures
        alarms += any(measure.verdict in ("higher", "lower") for measure in same.values())
        risen = Comparison.of(holdout, draw(rng, treated, RISE)).measures
        found += risen["requests_per_user_turn"].verdict == "higher"
    return f"{alarms / runs:.1%}", f"{found / runs:.0%}"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(file_okay=False, path_type=Path), default=DEFAULT_DATA)
@click.option("--runs", type=click.IntRange(1, 10_000), default=500, show_default=True)
def main(data: Path, runs: int) -> None:
    draws: dict[str, Draw] = {"Made up": sessions}
    if pool := recorded(data):
        draws[f"From {len(pool)} recorded"] = partial(resampled, pool)
    columns = [f"{name}: {rate}" for name in draws for rate in ("false alarms", "rise found")]
    heading(f"Over {runs} runs", "Held out", "Treated", *columns)
    for held, treated in ARMS:
        row(
            held, treated, *(r for draw in draws.values() for r in rates(draw, held, treated, runs))
        )


if __name__ == "__main__":
    main()
