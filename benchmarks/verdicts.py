"""How often and how soon the comparison decides: `uv run python -m benchmarks.verdicts`.

Each run draws samples with set chances of a worse and a better answer, at the default margin, and
looks at the verdict after every one.
"""

import random
import statistics

import click

from benchmarks.tables import heading, row
from proxy.evaluation.drift import Drift
from proxy.evaluation.grading import Grade
from proxy.evaluation.tally import Tally
from proxy.evaluation.verdicts import DEFAULT_MARGIN, ERROR_RATE, verdict_of

MOST_SAMPLES, LONGEST_WATCH = 1000, 2000
CHANCES = ((0, 0), (0.02, 0.02), (0.05, 0.05), (0.051, 0), (0.101, 0.05), (0.2, 0.02), (0.4, 0.02))


def drawn(draws: random.Random, worse: float, better: float) -> Grade:
    chance = draws.random()
    return Grade("expected", not worse <= chance < worse + better, chance >= worse)


def first_verdict(draws: random.Random, worse: float, better: float) -> tuple[str, int]:
    tally = Tally()
    while (outcome := verdict_of(tally).outcome) == "not enough data":
        if tally.samples == MOST_SAMPLES:
            break
        tally += Tally.of(drawn(draws, worse, better), 1.0, 0.5)
    return outcome, tally.samples


def first_alarm(draws: random.Random, worse: float, better: float) -> int | None:
    drift = Drift()
    for samples in range(1, LONGEST_WATCH + 1):
        drift = drift.after(drawn(draws, worse, better), 1.0, 0.5, DEFAULT_MARGIN)
        if drift.alarm:
            return samples
    return None


@click.command(help=__doc__)
@click.option("--runs", default=400, type=click.IntRange(1), help="Runs for each row.")
def main(runs: int) -> None:
    columns = ("Passes", "Fails", "Median samples", "Drift alarms", "Median samples to one")
    heading(f"{runs} runs of up to {MOST_SAMPLES:,} samples", "Worse", "Better", *columns)
    holds = True
    for worse, better in CHANCES:
        draws = random.Random(0)
        outcomes, samples = zip(
            *(first_verdict(draws, worse, better) for _ in range(runs)), strict=True
        )
        alarms = [n for _ in range(runs) if (n := first_alarm(draws, worse, better))]
        passes, fails = (outcomes.count(each) / runs for each in ("passes", "fails"))
        row(
            *(f"{share:.1%}" for share in (worse, better, passes, fails)),
            statistics.median_low(samples),
            f"{len(alarms) / runs:.1%}",
            statistics.median_low(alarms) if alarms else "",
        )
        holds &= worse - better <= DEFAULT_MARGIN or passes <= ERROR_RATE
    if not holds:
        raise click.ClickException("a candidate outside the margin passed too often")


if __name__ == "__main__":
    main()
