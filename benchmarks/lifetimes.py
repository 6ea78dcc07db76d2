"""`lossless` on timing traces, beside every fixed policy and perfect foresight.

`lossless` and the direct runs are replayed. The rest are worked out from the direct runs: enough
keep-alives turn a request that extends the last one into a read of it.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from benchmarks.tables import heading, row
from proxy.ledger.record import Usage
from proxy.planning.lifetime import KEEPALIVE_INTERVAL, write_price
from proxy.recordings.replay.recording import ClientCache, Exchange, Recording
from proxy.recordings.replay.runner import Client, Played, replay
from routing_rules.loader import load_rules

MODEL = "claude-opus-5-6"
TTLS: dict[ClientCache, int] = {"5m": 300, "1h": 3600}
COUNTS = range(49)

_model = load_rules("lossless").catalogue.get(MODEL)
assert _model is not None
PRICES = _model.prices_at(0)


class Step(NamedTuple):
    gap: float
    previous_prompt: int
    extends_previous: bool
    unkept: Usage
    """As billed with no keep-alives."""


def steps_of(played: Played) -> list[Step]:
    steps = []
    last: tuple[Exchange, Usage] | None = None
    for exchange, call in zip(played.recording.exchanges(), played.calls, strict=True):
        if last is None:
            steps.append(Step(0.0, 0, False, call.usage))
        else:
            before, now = last[0].prompt, exchange.prompt
            extends = before.system == now.system and all(
                earlier is later or (later and earlier.json == later.json)
                for earlier, later in zip(
                    before.messages, chain(now.messages, repeat(None)), strict=False
                )
            )
            steps.append(Step(exchange.at - last[0].at, last[1].prompt, extends, call.usage))
        last = exchange, call.usage
    return steps


def step_usd(step: Step, ttl: int, count: int) -> float:
    interval, usage = KEEPALIVE_INTERVAL[ttl], step.unkept
    sent = min(count, int(step.gap // interval))
    is_kept = step.extends_previous and step.gap < sent * interval + ttl
    read = step.previous_prompt if is_kept else usage.cache_read
    return (
        (sent * step.previous_prompt + read) * PRICES.cache_read
        + (usage.prompt - read) * write_price(PRICES, ttl)
        + usage.output * PRICES.output
    )


def fixed_usd(steps: list[Step], ttl: int, count: int) -> float:
    after_the_last = count * steps[-1].unkept.prompt * PRICES.cache_read
    return sum(step_usd(step, ttl, count) for step in steps) + after_the_last


def foresight_usd(steps: list[Step], ttl: int) -> float:
    """In each pause, just enough keep-alives or none."""
    return sum(min(step_usd(step, ttl, 0), step_usd(step, ttl, 10**6)) for step in steps)


async def compare(recordings: Sequence[Recording]) -> list[str]:
    """Prints a table, and returns the targets that were missed."""
    sources = sorted({recording.source for recording in recordings})
    clients = {name: Client(MODEL, name) for name in TTLS}
    alone = {name: (await replay(recordings, None, clients[name])).played for name in TTLS}
    traces = {name: list(map(steps_of, alone[name])) for name in TTLS}
    missed = []

    def totals(costs: Iterable[float]) -> list[float]:
        pairs = list(zip(recordings, costs, strict=True))
        groups = (sources, *zip(sources))
        return [sum(cost for r, cost in pairs if r.source in group) for group in groups]

    for name, ttl in TTLS.items():
        direct = totals(played.billed_usd for played in alone[name])
        result = await replay(recordings, load_rules("lossless"), clients[name])
        ours = totals(played.billed_usd for played in result.played)
        rows = {}
        # A client's TTL is never lowered.
        labels = [label for label in TTLS if TTLS[label] >= ttl]
        for label in labels:
            fixed = [totals(fixed_usd(t, TTLS[label], n) for t in traces[label]) for n in COUNTS]
            if label == name and not math.isclose(fixed[0][0], direct[0], rel_tol=0.005):
                missed.append(f"the arithmetic gives ${fixed[0][0]:.0f}, not ${direct[0]:.0f}")
            rows[f"{label} TTL, best fixed count ({fixed.index(min(fixed))})"] = min(fixed)
        if name == "5m" and ours[0] >= min(rows.values())[0]:
            missed.append("lossless beats every fixed policy")
        foreseen = ([foresight_usd(t, TTLS[label]) for t in traces[label]] for label in labels)
        rows |= {
            "`lossless`": ours,
            "Perfect foresight": totals(map(min, zip(*foreseen, strict=True))),
        }
        heading(f"Timing traces, a {name} client: ${direct[0]:.0f} directly", "", "All", *sources)
        for label, costs in rows.items():
            row(label, *(f"{1 - c / d:.1%}" for c, d in zip(costs, direct, strict=True)))
    return missed
