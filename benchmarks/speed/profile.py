"""Where tokenthrift's CPU goes on recorded conversations, and which requests wait longest."""

import asyncio
import json
import os
import signal
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks.speed import loads
from benchmarks.speed.running import CORES, direct, started
from benchmarks.speed.systems import RELAY, TOKENTHRIFT, Place, System
from benchmarks.speed.timing import coding_steps
from benchmarks.speed.workloads import Step
from benchmarks.tables import heading, row
from proxy.recordings.replay.recording import Recording

_LARGE_TURN_BYTES = 8_000
_SMALL_SHARE = 0.02


def _sampled(place: Place) -> list[str]:
    script = Path(__file__).with_name("probe") / "sampled.py"
    return [sys.executable, str(script), *TOKENTHRIFT.command(place)[1:]]


async def print_profile(corpus: Sequence[Recording], peers: Path) -> None:
    os.sched_setaffinity(0, CORES[:1])
    steps = coding_steps(corpus)
    async with (
        direct() as alone,
        started(RELAY, peers) as relay,
        started(System(TOKENTHRIFT.name, _sampled), peers) as ours,
    ):
        ours.process.send_signal(signal.SIGUSR1)
        cell = await loads.one_at_a_time([relay, ours], alone, steps)
        ours.process.send_signal(signal.SIGUSR1)
        await asyncio.sleep(1)
        seconds: dict[str, float] = json.loads((ours.home / "profile.json").read_text())

    total = sum(seconds.values())
    title = ", ".join(f"{name} {ms:.1f} ms" for name, ms in cell.cpu_ms.items())
    heading(f"CPU per request: {title}", "Where", "Share")
    large = {name: part / total for name, part in seconds.items() if part / total >= _SMALL_SHARE}
    for name in sorted(large, key=large.__getitem__, reverse=True):
        row(name, f"{large[name]:.0%}")
    row("the rest", f"{1 - sum(large.values()):.0%}")

    kinds: dict[str, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        kinds[_kind(step)].append(number)
    heading("Median added time to first byte, ms", "Newest turn", "Requests", relay.name, ours.name)
    for kind, numbers in kinds.items():
        base, *through = (
            statistics.median(cell.first_bytes[each.name][number] for number in numbers)
            for each in (alone, relay, ours)
        )
        row(kind, len(numbers), *(f"{1000 * (median - base):.1f}" for median in through))


def _kind(step: Step) -> str:
    messages = msgspec.json.decode(step.body)["messages"]
    if len(messages) == 1:
        return "The opening of a conversation"
    if any(block["type"] == "text" for block in messages[-1]["content"]):
        return "A person's prompt"
    is_large = len(msgspec.json.encode(messages[-2:])) > _LARGE_TURN_BYTES
    return f"Tool calls and results, {'over' if is_large else 'up to'} 8 KB"
