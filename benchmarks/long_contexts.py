"""What trimming saves under `aggressive` after re-reads, and what earlier compaction would.

uv run python -m benchmarks.long_contexts [DATA_FOLDER]

A recording cannot re-read what a trim cleared, so that is charged in two ways.
"""

import asyncio
import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from benchmarks.data import authors, data_argument
from benchmarks.savings import MODEL
from benchmarks.tables import heading, row
from proxy.accounting.context.budgets import BUDGETS, under_budgets
from proxy.ledger.record import CallRecord, Usage
from proxy.planning.context_history import BudgetedSizes
from proxy.recordings.replay.baseline import DirectCosts, Recorded
from proxy.recordings.replay.recording import Recording
from proxy.recordings.replay.runner import Client, Result, replay
from routing_rules.loader import load_rules
from routing_rules.models import Prices

RECENT = "JanDeDobbeleer-oh-my-posh"
TARGET = 0.15
REREAD_SHARE = 0.1
REREAD_TOKENS_A_REQUEST = 4000

Pair = tuple[CallRecord, Usage]
"""A request's record, and how it was billed with no gateway."""


def pairs_of(result: Result, direct: Result) -> Iterator[Pair]:
    for played, alone in zip(result.played, direct.played, strict=True):
        yield from ((played.answers[call.request], call.usage) for call in alone.calls)


def assumed_rereads_usd(pairs: Sequence[Pair], prices: Prices) -> float:
    """A share of all that is removed comes back, in requests of its own, and then stays."""
    usd = 0.0
    for record, usage in pairs:
        write = prices.cache_write_1h if usage.cache_write_1h else prices.cache_write_5m
        is_miss = usage.cache_read < usage.prompt / 2
        usd += record.tokens_trimmed * (write if is_miss else prices.cache_read)
        round_trip = record.usage.prompt * prices.cache_read / REREAD_TOKENS_A_REQUEST
        usd += sum(trim.tokens for trim in record.trims) * (write + round_trip)
    return usd * REREAD_SHARE


def compaction_usd(pairs: Sequence[Pair], prices: Prices, only_at_turns: bool) -> Counter[int]:
    """By budget, the estimated saving with no gateway."""
    sizes: dict[str, BudgetedSizes] = {}
    total: Counter[int] = Counter()
    for record, usage in pairs:
        if (seen := record.context) and record.role in ("main", "subagent"):
            name, fixed = record.conversation, seen.parts.system + seen.parts.schemas
            may_compact = seen.user_turn or not only_at_turns
            sizes[name], savings = under_budgets(
                sizes.get(name), usage, fixed, prices, False, may_compact
            )
            total.update(dict(savings))
    return total


async def measure(recordings: Sequence[Recording], budget: int) -> dict[str, list[float]]:
    """Shares of the direct bill."""
    ruleset, client = load_rules("aggressive"), Client(MODEL)
    trim = replace(ruleset.rules.trim, budget_tokens=budget)
    ruleset = dataclasses.replace(ruleset, rules=replace(ruleset.rules, trim=trim))
    model = ruleset.catalogue.get(MODEL)
    assert model is not None
    direct = await replay(recordings, None, client)
    result = await replay(recordings, ruleset, client)
    if result.refused:
        raise click.ClickException(f"refused: {result.refused[0]}")
    repeats = sum(record.reread_usd for record in result.records)
    DirectCosts(direct, Recorded(), {}).apply_to(result, ruleset.catalogue)
    saved = sum(record.savings.get("trimming", 0.0) for record in result.records)
    pairs, bill = list(pairs_of(result, direct)), direct.billed_usd
    assumed = assumed_rereads_usd(pairs, model.prices)
    anywhere, at_turns = (compaction_usd(pairs, model.prices, only) for only in (False, True))
    dollars = {
        "trimming": [saved, saved - repeats, saved - assumed, bill - result.billed_usd],
        "anywhere": [anywhere[tokens] for tokens in BUDGETS],
        "at turns": [at_turns[tokens] for tokens in BUDGETS],
    }
    return {name: [usd / bill for usd in each] for name, each in dollars.items()}


@click.command(help=__doc__)
@data_argument
@click.option("--budget", default=0, help="The value of trim.budget_tokens.")
@click.option("--only", default="*", help="A glob for the authors.")
def main(data: Path, budget: int, only: str) -> None:
    logging.disable(logging.WARNING)
    columns = ("Trimming", "Less recorded repeats", "Less a tenth re-read", "All levers")
    heading("Shares of the direct bill", "", *columns)
    found = {}
    for author, recordings in authors(data, only).items():
        found[author] = asyncio.run(measure(recordings, budget))
        row(author, *(f"{share:z.1%}" for share in found[author]["trimming"]))
    heading("Compacting anywhere, and only at user turns", "", *(f"{n:,}" for n in BUDGETS))
    for author, each in found.items():
        both = zip(each["anywhere"], each["at turns"], strict=True)
        row(author, *(f"{anywhere:z.1%}, {at_turns:z.1%}" for anywhere, at_turns in both))
    least = {author: min(each["trimming"][:3]) for author, each in found.items()}
    if missed := [a for a, share in least.items() if share < (TARGET if a == RECENT else 0)]:
        raise click.ClickException(f"trimming missed its target for {', '.join(missed)}")


if __name__ == "__main__":
    main()
