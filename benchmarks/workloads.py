"""What one tier for each workload is worth: `uv run python -m benchmarks.workloads [DATA]`.

Each set of graded prompts is a workload. An upstream answers rightly or wrongly, as the model that
stands for each tier did. `evaluate` chooses on a random half, and is scored on the other half.
Every answer has the same tokens, so cost follows the price list.
"""

import asyncio
import json
import random
import statistics
import tempfile
from collections import Counter
from contextlib import closing
from itertools import permutations
from pathlib import Path

import click

from benchmarks.data import data_argument
from benchmarks.quality import Json, read_sets, served_by
from benchmarks.tables import heading, row
from proxy.evaluation.candidates import Candidate
from proxy.http import Headers, Request, Response, WholeResponse
from proxy.prompt.reader import PromptReader
from proxy.prompt.workloads import WORKLOAD_HEADER
from proxy.recordings.evaluate.caller import Caller
from proxy.recordings.evaluate.comparison import Comparison, Settings
from proxy.recordings.evaluate.journal import Journal
from proxy.recordings.evaluate.reading import Entry
from proxy.recordings.evaluate.workloads import sort_requests
from routing_rules.loader import RuleSet, load_rules
from routing_rules.vocabulary import TIERS, Tier

AIM_POINTS = 2.0
RIGHT, WRONG = "right", "mistaken"


def score(item: Json, tier: Tier) -> float:
    return item["outcomes"][item["tiers"][tier]]


def is_graded(items: list[Json]) -> bool:
    return all(x.get("tiers") and {score(x, tier) for tier in TIERS} <= {0, 1} for x in items)


class RecordedOutcomes:
    """An upstream whose requests are the IDs of prompts."""

    def __init__(self, rules: RuleSet, items: list[Json]) -> None:
        self._tiers = {model: tier for tier, model in rules.rules.tiers.items()}
        self._items = {item["id"]: item for item in items}

    async def send(self, request: Request) -> Response:
        body = json.loads(request.body)
        is_right = score(self._items[body["messages"][0]["content"]], self._tiers[body["model"]])
        message = {
            "content": [{"type": "text", "text": RIGHT if is_right else WRONG}],
            "usage": {"input_tokens": 200, "output_tokens": 200},
        }
        return WholeResponse(200, Headers(), json.dumps(message).encode())


async def choose(rules: RuleSet, name: str, items: list[Json], margin: float) -> tuple[Tier, int]:
    """The tier that `evaluate` pins the workload to, and the samples that it took."""

    def entry(item: Json) -> Entry:
        messages = [{"role": "user", "content": item["id"]}]
        body = {"model": rules.rules.tiers["opus"], "max_tokens": 1024, "messages": messages}
        return Entry(json.dumps(body).encode, {WORKLOAD_HEADER: name}, RIGHT)

    reader = PromptReader(b"")
    [workload] = sort_requests(list(map(entry, items)), rules, reader).workloads
    settings = Settings(rules, margin, candidates=[Candidate("haiku"), Candidate("sonnet")])
    comparison = Comparison(workload, settings, reader)
    with tempfile.TemporaryDirectory() as folder, closing(Journal(Path(folder, "j"))) as journal:
        upstream = RecordedOutcomes(rules, items)
        await comparison.run(Caller(upstream, "none", journal, rules.catalogue, 1e6, 4))
    samples = max(trial.tally.samples for trial in comparison.trials)
    return comparison.choice.candidate.tier if comparison.choice else "opus", samples


def outcome(served: list[tuple[Json, Tier]], costs: dict[Tier, float]) -> tuple[float, ...]:
    """Cost, score, and the score of the best random mix of tiers that costs no more."""
    cost = statistics.fmean(costs[tier] for _, tier in served)
    always = {tier: statistics.fmean(score(x, tier) for x, _ in served) for tier in TIERS}
    mixes = [always[tier] for tier in TIERS if costs[tier] <= cost + 1e-9]
    for low, high in permutations(TIERS, 2):
        if costs[low] < cost < costs[high]:
            share = (cost - costs[low]) / (costs[high] - costs[low])
            mixes.append(always[low] + share * (always[high] - always[low]))
    return cost, 100 * statistics.fmean(score(*pair) for pair in served), 100 * max(mixes)


async def measure(sets: dict[str, list[Json]], splits: int, margins: tuple[float, ...]) -> float:
    rules = load_rules("balanced")
    prices = {tier: rules.catalogue.get(rules.rules.tiers[tier]).prices.output for tier in TIERS}
    costs = {tier: 100 * price / prices["opus"] for tier, price in prices.items()}
    balanced = {
        x["id"]: await served_by(rules, {}, x["prompt"]) for items in sets.values() for x in items
    }
    outcomes: dict[str, list[tuple[float, ...]]] = {}
    choices: dict[tuple[str, float], list[tuple[Tier, int]]] = {}
    for seed in range(splits):
        mixed = {name: random.Random(seed).sample(xs, len(xs)) for name, xs in sets.items()}
        held = [(name, x) for name, xs in mixed.items() for x in xs[1::2]]
        routers = {f"Always {tier.title()}": [(x, tier) for _, x in held] for tier in TIERS[::-1]}
        routers["`balanced`"] = [(x, balanced[x["id"]]) for _, x in held]
        for margin in margins:
            pins = {name: await choose(rules, name, xs[::2], margin) for name, xs in mixed.items()}
            routers[f"`evaluate`, margin {margin:g}"] = [(x, pins[name][0]) for name, x in held]
            for name, pin in pins.items():
                choices.setdefault((name, margin), []).append(pin)
        for router, served in routers.items():
            outcomes.setdefault(router, []).append(outcome(served, costs))

    title = f"Means over {splits} splits of {len(balanced):,} prompts"
    heading(title, "Router", "Cost", "Score", "Best random mix", "Points over it (range)")
    for router, runs in outcomes.items():
        cost, scored, mix = map(statistics.fmean, zip(*runs, strict=True))
        gains = [run[1] - run[2] for run in runs]
        over = f"{scored - mix:z.1f} ({min(gains):z.1f} to {max(gains):z.1f})"
        row(router, f"{cost:.0f}", f"{scored:.1f}", f"{mix:.1f}", over)
    heading("Choices", "Set", "Haiku / Sonnet / Opus score", "Margin", "Chosen", "Median samples")
    for (name, margin), pins in sorted(choices.items()):
        scores = (statistics.fmean(100 * score(x, tier) for x in sets[name]) for tier in TIERS)
        chosen = ", ".join(f"{t} {n}" for t, n in Counter(t for t, _ in pins).most_common())
        samples = statistics.median_low(n for _, n in pins)
        row(name, " / ".join(f"{each:.0f}" for each in scores), f"{margin:g}", chosen, samples)
    return statistics.fmean(r[1] - r[2] for r in outcomes[f"`evaluate`, margin {margins[0]:g}"])


@click.command(help=__doc__)
@data_argument
@click.option("--splits", default=10, type=click.IntRange(1), help="Seeded random splits.")
@click.option("--margin", "margins", default=(0.05, 0.1), type=float, multiple=True)
def main(data: Path, splits: int, margins: tuple[float, ...]) -> None:
    sets = {name: items for name, items in read_sets(data).items() if is_graded(items)}
    points = asyncio.run(measure(sets, splits, margins))
    verdict = "met" if points >= AIM_POINTS else "missed"
    print(f"\n{points:.2f} points at margin {margins[0]:g}. The aim of {AIM_POINTS} is {verdict}.")


if __name__ == "__main__":
    main()
