"""`lossless` on timing traces, beside every fixed policy and perfect foresight.

`lossless` and the direct run are replayed. The rest are worked out from each request's size, and
what it reads when its cache is warm; the direct run checks that arithmetic.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks.tables import heading, row
from proxy.planning.lifetime import KEEPALIVE_INTERVAL, write_price
from proxy.replay.recording import Exchange, Recording
from proxy.replay.runner import Client, replay
from routing_rules.loader import load_rules

MODEL = "claude-opus-5-6"
TTLS = {"5m": 300, "1h": 3600}
COUNTS = range(49)

_model = load_rules("lossless").catalogue.get(MODEL)
assert _model is not None
PRICES = _model.prices_at(0)


class Step(NamedTuple):
    gap: float
    previous_prompt: int
    prompt: int
    readable: int
    output: int


def without_pauses(recording: Recording) -> Iterator[Exchange]:
    return (replace(each, at=n / 1000) for n, each in enumerate(recording.exchanges()))


async def steps_of(recordings: Sequence[Recording]) -> list[list[Step]]:
    hurried = [replace(r, times=[0.0], exchanges=partial(without_pauses, r)) for r in recordings]
    traces = []
    for recording, played in zip(
        recordings, (await replay(hurried, None, Client(MODEL, "5m"))).played, strict=True
    ):
        steps, previous, before = [], 0, recording.times[0]
        for at, call in zip(recording.times, played.calls, strict=True):
            usage = call.usage
            steps.append(Step(at - before, previous, usage.prompt, usage.cache_read, usage.output))
            previous, before = usage.prompt, at
        traces.append(steps)
    return traces


def step_usd(step: Step, ttl: int, count: int) -> float:
    interval = KEEPALIVE_INTERVAL[ttl]
    sent = min(count, int(step.gap // interval))
    read = step.readable if step.gap < sent * interval + ttl else 0
    return (
        (sent * step.previous_prompt + read) * PRICES.cache_read
        + (step.prompt - read) * write_price(PRICES, ttl)
        + step.output * PRICES.output
    )


def fixed_usd(steps: list[Step], ttl: int, count: int) -> float:
    after_the_last = count * steps[-1].prompt * PRICES.cache_read
    return sum(step_usd(step, ttl, count) for step in steps) + after_the_last


def foresight_usd(steps: list[Step]) -> float:
    """The better TTL for each conversation, and in each pause just enough keep-alives or none."""
    return min(
        sum(min(step_usd(step, ttl, 0), step_usd(step, ttl, 10**6)) for step in steps)
        for ttl in TTLS.values()
    )


async def compare(recordings: Sequence[Recording]) -> list[str]:
    """Prints a table, and returns the targets that were missed."""
    sources = sorted({recording.source for recording in recordings})
    traces = await steps_of(recordings)
    missed = []

    def totals(costs: Sequence[float]) -> list[float]:
        pairs = list(zip(recordings, costs, strict=True))
        return [sum(costs), *(sum(c for r, c in pairs if r.source == s) for s in sources)]

    for name, ttl in TTLS.items():
        client = Client(MODEL, "1h" if name == "1h" else "5m")
        direct = totals([p.billed_usd for p in (await replay(recordings, None, client)).played])
        result = await replay(recordings, load_rules("lossless"), client)
        ours = totals([played.billed_usd for played in result.played])
        # A client's TTL is never lowered.
        fixed = {
            (label, count): totals([fixed_usd(steps, seconds, count) for steps in traces])
            for label, seconds in TTLS.items()
            if seconds >= ttl
            for count in COUNTS
        }
        worked_out = fixed[name, 0][0]
        if not math.isclose(worked_out, direct[0], rel_tol=0.01):
            missed.append(f"the arithmetic gives ${worked_out:.2f}, and replay ${direct[0]:.2f}")
        rows = {}
        for label in dict.fromkeys(label for label, _ in fixed):
            best = min((key for key in fixed if key[0] == label), key=lambda key: fixed[key][0])
            rows[f"{label}, with the best fixed count: {best[1]}"] = fixed[best]
        rows["`lossless`"] = ours
        if name == "5m":
            rows["Perfect foresight"] = totals([foresight_usd(steps) for steps in traces])
            if ours[0] >= min(costs[0] for costs in fixed.values()):
                missed.append("lossless beats every fixed policy")
        heading(f"Timing traces, a {name} client: ${direct[0]:.0f} directly", "", "All", *sources)
        for label, costs in rows.items():
            row(label, *(f"{1 - c / d:.1%}" for c, d in zip(costs, direct, strict=True)))
    return missed
