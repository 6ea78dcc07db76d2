"""The timed run: which loads the systems get, in which order."""

import os
import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import click

from benchmarks.speed import loads
from benchmarks.speed.loads import Cell, Throughput
from benchmarks.speed.running import CORES, Endpoint, Running, direct, started
from benchmarks.speed.systems import TOKENTHRIFT, TWO_WORKERS, System
from benchmarks.speed.workloads import SIZES, Step, recorded, synthetic
from proxy.recordings.replay.recording import Recording

CODING = ("claude-code-entire-cli", "claude-code-git-sync", "pi-coding-agent")

CONVERSATIONS = "Conversations, burst"
PACED = "Conversations, paced"
SMALL = "One conversation, burst"
TENFOLD = "The same at ten times the size"

_STARTS = 3
_LANES = 8
_WAVES = 2
_SYNTHETIC_REQUESTS = {"1 KB": 48, "200 KB": 32, "2 MB": 16}
_SATURATED_SIZES = ("1 KB", "200 KB")
_SATURATED_SECONDS = 2


@dataclass
class Timings:
    """Keyed by the system's name, unless they say otherwise."""

    names: list[str]
    cells: dict[str, Cell] = field(default_factory=dict)
    """By workload."""
    start_seconds: dict[str, float] = field(default_factory=dict)
    idle_mib: dict[str, float] = field(default_factory=dict)
    open_mib: dict[str, float] = field(default_factory=dict)
    final_mib: dict[str, float] = field(default_factory=dict)
    longest_pause_ms: dict[str, float] = field(default_factory=dict)
    throughput: dict[str, dict[str, Throughput]] = field(default_factory=dict)
    """By size, and then by name."""
    scaling: dict[int, Throughput] = field(default_factory=dict)
    """By the number of workers."""


async def measure(systems: Sequence[System], corpus: Sequence[Recording], peers: Path) -> Timings:
    os.sched_setaffinity(0, CORES[:1])
    timings = Timings([system.name for system in systems])
    async with AsyncExitStack() as stack:
        running = await _start(stack, systems, peers, timings)
        alone = await stack.enter_async_context(direct())
        for system in running:
            _announce(f"open streams, {system.name}")
            timings.idle_mib[system.name] = system.resident_mib()
            timings.open_mib[system.name] = await loads.mib_with_open_streams(system)
        await _conversations(running, alone, [r for r in corpus if r.source in CODING], timings)
        await _fixed_sizes(running, alone, timings)
        for system in running:
            timings.longest_pause_ms[system.name] = 1000 * max(system.take_pauses(), default=0)
            timings.final_mib[system.name] = system.resident_mib()
        for size in _SATURATED_SIZES:
            _announce(f"requests a second, {size}")
            timings.throughput[size] = {
                each.name: await loads.saturated(each, size, _SATURATED_SECONDS) for each in running
            }
    _announce("workers")
    os.sched_setaffinity(0, CORES)
    for workers, system_to_scale in enumerate((TOKENTHRIFT, TWO_WORKERS), 1):
        async with started(system_to_scale, peers, pinned=False) as each:
            await each.wait_for_workers()
            timings.scaling[workers] = await loads.saturated(each, "200 KB", 2 * _SATURATED_SECONDS)
    return timings


def first_of_each_source(recordings: Sequence[Recording]) -> list[Recording]:
    return list({each.source: each for each in reversed(recordings)}.values())


def coding_steps(corpus: Sequence[Recording]) -> list[Step]:
    """The requests of each coding source's first conversation."""
    coding = [each for each in corpus if each.source in CODING]
    return [step for each in first_of_each_source(coding) for step in recorded(each)]


async def _start(
    stack: AsyncExitStack, systems: Sequence[System], peers: Path, timings: Timings
) -> list[Running]:
    """Each is started several times, and left running the last time."""
    _announce("start-up")
    earlier = []
    for system in list(systems) * (_STARTS - 1):
        async with started(system, peers) as each:
            earlier.append(each)
    running = [await stack.enter_async_context(started(system, peers)) for system in systems]
    for name in timings.names:
        seconds = [each.start_seconds for each in (*earlier, *running) if each.name == name]
        timings.start_seconds[name] = statistics.median(seconds)
    return running


async def _conversations(
    running: Sequence[Running], alone: Endpoint, coding: Sequence[Recording], timings: Timings
) -> None:
    """No conversation is used twice, so no system has seen a new turn before."""
    whole = first_of_each_source(coding)
    rest = [each for each in coding if each not in whole]
    rest.sort(key=lambda each: max(len(step.body) for step in recorded(each)))
    smallest, warm_up, *others = rest
    await loads.warm([alone, *running], list(islice(recorded(warm_up), 16)))
    for system in running:
        system.take_pauses()
    for name, steps in (
        (CONVERSATIONS, coding_steps(coding)),
        (SMALL, recorded(smallest)),
        (TENFOLD, recorded(smallest, times=10)),
    ):
        _announce(name)
        timings.cells[name] = await loads.one_at_a_time(running, alone, list(steps))
    _announce(PACED)
    spread = others[:: max(1, len(others) // _LANES)][:_LANES]
    halves = [islice(recorded(each), len(each.times) // 2, None) for each in spread]
    lanes = [list(islice(half, 1 + 2 * _WAVES)) for half in halves]
    timings.cells[PACED] = await loads.paced(running, lanes)


async def _fixed_sizes(running: Sequence[Running], alone: Endpoint, timings: Timings) -> None:
    for size in SIZES:
        _announce(size)
        first, *steps = islice(synthetic(size, size), 1 + _SYNTHETIC_REQUESTS[size])
        await loads.warm([alone, *running], [first])
        timings.cells[f"{size}, burst"] = await loads.one_at_a_time(running, alone, steps)
        lanes = [list(islice(synthetic(size, f"{size}-{n}"), 1 + _WAVES)) for n in range(_LANES)]
        timings.cells[f"{size}, paced"] = await loads.paced(running, lanes)


def _announce(stage: str) -> None:
    click.echo(f"Measuring: {stage}", err=True)
