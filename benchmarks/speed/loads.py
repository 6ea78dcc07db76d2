"""The ways in which systems are loaded. They take turns, so that all meet the same machine."""

import asyncio
import gc
import statistics
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice

from benchmarks.speed.running import Endpoint, FailedRequestError, Running
from benchmarks.speed.workloads import Step, synthetic

OPEN_STREAMS = 500
CONCURRENCY = 32

_REQUESTS_A_TURN = 8
_SETTLING_SECONDS = 0.5
_OPENING_SECONDS = 20


@dataclass
class Cell:
    """What one workload cost, by the system's name."""

    requests: int
    mean_bytes: float
    cpu_ms: dict[str, float] = field(default_factory=dict)
    first_bytes: dict[str, list[float]] = field(default_factory=dict)

    def added_ms(self, name: str, percentile: int) -> float:
        through, alone = (
            statistics.quantiles(self.first_bytes[each], n=100, method="inclusive")[percentile - 1]
            for each in (name, "Direct")
        )
        return 1000 * (through - alone)


@dataclass(frozen=True)
class Throughput:
    per_second: float
    system_cores: float
    load_cores: float
    """What the client and the upstream took meanwhile."""


async def one_at_a_time(
    systems: Sequence[Running], direct: Endpoint, steps: Sequence[Step]
) -> Cell:
    async with _cell(systems, steps) as cell:
        for start in range(0, len(steps), _REQUESTS_A_TURN):
            for endpoint in (direct, *systems):
                seconds = cell.first_bytes.setdefault(endpoint.name, [])
                for step in steps[start : start + _REQUESTS_A_TURN]:
                    seconds.append(await endpoint.send(step))
    return cell


async def paced(systems: Sequence[Running], lanes: Sequence[Sequence[Step]]) -> Cell:
    """The lanes stream side by side. The first step of each only shows the systems its history."""
    first, *waves = zip(*lanes, strict=True)
    await warm(systems, first)
    async with _cell(systems, [step for wave in waves for step in wave]) as cell:
        for wave in waves:
            for system in systems:
                system.upstream.is_paced = True
                await asyncio.gather(*(system.send(Step(*step[:2])) for step in wave))
                system.upstream.is_paced = False
    return cell


async def warm(endpoints: Sequence[Endpoint], steps: Sequence[Step]) -> None:
    for endpoint in endpoints:
        for step in steps:
            await endpoint.send(step)


async def saturated(system: Running, size: str, seconds: float) -> Throughput:
    lanes = [synthetic(size, f"saturated-{size}-{lane}") for lane in range(CONCURRENCY)]
    await warm([system], list(islice(lanes[0], 2)))
    system.upstream.repeats = True
    answered = 0

    async def keep_sending(lane: int) -> None:
        nonlocal answered
        while time.perf_counter() < begun + seconds:
            await system.send(next(lanes[lane]))
            answered += 1

    await asyncio.gather(*(system.send(next(lane)) for lane in lanes))
    begun, cpu, own_cpu = time.perf_counter(), system.cpu_seconds(), time.process_time()
    await asyncio.gather(*map(keep_sending, range(CONCURRENCY)))
    took = time.perf_counter() - begun
    system.upstream.repeats = False
    cpu, own_cpu = system.cpu_seconds() - cpu, time.process_time() - own_cpu
    return Throughput(answered / took, cpu / took, own_cpu / took)


async def mib_with_open_streams(system: Running) -> float:
    system.upstream.may_finish.clear()
    async with asyncio.TaskGroup() as streams:
        for number in range(OPEN_STREAMS):
            opened = asyncio.Event()
            step = next(synthetic("1 KB", f"open-{number}"))
            streams.create_task(system.send(step, opened.set))
            try:
                await asyncio.wait_for(opened.wait(), _OPENING_SECONDS)
            except TimeoutError:
                raise FailedRequestError(f"{system.name} opened only {number} streams") from None
        resident = system.resident_mib()
        system.upstream.may_finish.set()
    return resident


@asynccontextmanager
async def _cell(systems: Sequence[Running], steps: Sequence[Step]) -> AsyncIterator[Cell]:
    """Counts all CPU from start to end, so work that is put off until after a reply counts too."""
    cell = Cell(len(steps), statistics.fmean(len(step.body) for step in steps))
    gc.collect()
    gc.disable()  # A pause of the client's would be taken for the system's.
    await asyncio.sleep(_SETTLING_SECONDS)
    before = [system.cpu_seconds() for system in systems]
    yield cell
    await asyncio.sleep(_SETTLING_SECONDS)
    for system, cpu in zip(systems, before, strict=True):
        cell.cpu_ms[system.name] = 1000 * (system.cpu_seconds() - cpu) / len(steps)
    gc.enable()
