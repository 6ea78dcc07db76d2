"""What routing does to graded prompts: `uv run python -m benchmarks.quality [DATA]`.

Each prompt goes through a gateway with no tools, asking for Opus. It scores what the model that
stands for the serving tier scored on it. The same texts are then sent as data for easy tasks.
"""

import asyncio
import gzip
import json
import random
import statistics
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import click

from benchmarks.data import data_argument
from benchmarks.tables import heading, row
from proxy.gateway import Gateway
from proxy.http import Headers, Request
from proxy.simulator import Simulator
from proxy.storage.store import memory_store
from routing_rules.loader import RuleSet, load_rules
from routing_rules.vocabulary import TIERS, Tier

MIN_SCORE, MAX_TO_HAIKU, MIN_BELOW_OPUS = 0.97, 0.02, 0.85
FACTUAL = "ikp"
WORDINGS = Path(__file__).with_name("quality_wordings.toml")
HEADERS = {"authorization": "Bearer benchmark", "anthropic-version": "2023-06-01"}

Json = dict[str, Any]


async def served_by(rules: RuleSet, wording: Json, text: str) -> Tier:
    """The tier that serves one request, on a cold cache and a new gateway."""
    tiers = rules.rules.tiers
    content = wording.get("user", "TEXT").replace("TEXT", text)
    body = {
        "model": tiers["opus"],
        "max_tokens": 1024,
        "messages": [{"role": "user", "content": content}],
        **({"system": wording["system"]} if "system" in wording else {}),
    }
    simulator, store = Simulator(lambda: 0.0), memory_store()
    gateway = Gateway(simulator, store, lambda: rules, lambda: 0.0, lambda record: None)
    try:
        request = Request("POST", "/v1/messages", Headers(HEADERS), json.dumps(body).encode())
        reply = await gateway.send(request)
        answer = await reply.read()
    finally:
        await store.aclose()
    if reply.status != 200:
        raise click.ClickException(answer.decode())
    return next(tier for tier in TIERS if tiers[tier] == simulator.calls[-1].model)


def read_sets(data: Path) -> dict[str, list[Json]]:
    sets = {}
    for path in sorted((data / "outcomes").glob("*.jsonl.gz")):
        with gzip.open(path) as lines:
            sets[path.name.partition(".")[0]] = [json.loads(line) for line in lines]
    if not sets:
        raise click.ClickException(f"{data / 'outcomes'} holds no prompts")
    return sets


def shares(tiers: list[Tier]) -> list[str]:
    counts = Counter(tiers)
    return [f"{counts[tier] / len(tiers):.1%}" for tier in TIERS]


def share_of_score(served: list[tuple[Json, Tier]]) -> float | None:
    graded = [(item, tier) for item, tier in served if item.get("tiers")]
    best = sum(item["outcomes"][item["tiers"]["opus"]] for item, _ in graded)
    kept = sum(item["outcomes"][item["tiers"][tier]] for item, tier in graded)
    return kept / best if best else None


async def as_questions(
    rules: RuleSet, sets: dict[str, list[Json]], wordings: list[Json], title: str
) -> bool:
    draw = random.Random(0)
    served = {
        name: [(x, await served_by(rules, draw.choice(wordings), x["prompt"])) for x in items]
        for name, items in sets.items()
    }
    everything = [pair for pairs in served.values() for pair in pairs]
    hard = [(x, tier) for x, tier in everything if x.get("hard") or x["source"] == FACTUAL]
    heading(title, "Set", "Prompts", "Haiku", "Sonnet", "Opus", "Of Opus's score")
    for name, pairs in {**served, "hard and factual": hard, "all": everything}.items():
        score = share_of_score(pairs)
        kept = "" if score is None else f"{score:.1%}"
        row(name, len(pairs), *shares([tier for _, tier in pairs]), kept)
    to_haiku = statistics.fmean(tier == "haiku" for _, tier in hard)
    return (share_of_score(everything) or 0) >= MIN_SCORE and to_haiku <= MAX_TO_HAIKU


async def as_data(
    rules: RuleSet, texts: list[str], tasks: dict[str, list[Json]], each: int
) -> bool:
    draw = random.Random(0)
    heading("Sent as data", "Task", "Wordings", "Requests", "Haiku", "Sonnet", "Opus")
    holds = True
    for task, wordings in tasks.items():
        tiers = [
            await served_by(rules, wording, text)
            for wording in wordings
            for text in draw.sample(texts, min(each, len(texts)))
        ]
        row(task, len(wordings), len(tiers), *shares(tiers))
        holds &= statistics.fmean(tier != "opus" for tier in tiers) >= MIN_BELOW_OPUS
    return holds


@click.command(help=__doc__)
@data_argument
@click.option("--rules", "source", default="balanced", help="A preset or a rules file.")
@click.option("--texts", default=40, type=click.IntRange(1), help="Texts for each wording.")
def main(data: Path, source: str, texts: int) -> None:
    rules, sets = load_rules(source), read_sets(data)
    tasks = tomllib.loads(WORDINGS.read_text(encoding="utf-8"))
    harnesses = tasks.pop("answer")
    graded = [item["prompt"] for items in sets.values() for item in items if item.get("tiers")]
    results = [
        asyncio.run(as_questions(rules, sets, [{}], "Sent as they are")),
        asyncio.run(as_questions(rules, sets, harnesses, "Sent with an instruction to answer")),
        asyncio.run(as_data(rules, graded, tasks, texts)),
    ]
    if not all(results):
        raise click.ClickException("a target was missed")


if __name__ == "__main__":
    main()
