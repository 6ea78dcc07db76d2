"""The targets, as ratios within one run."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.speed.systems import HEADROOM, LITELLM, RELAY, TOKENTHRIFT
from benchmarks.speed.timing import CONVERSATIONS, PACED, SMALL, TENFOLD, Timings

_LONG_PAUSE_MS = 50
_IDLE_MIB = 100


class Target(NamedTuple):
    measure: str
    figure: float
    limit: float
    is_floor: bool = False

    @property
    def is_met(self) -> bool:
        return self.figure >= self.limit if self.is_floor else self.figure <= self.limit


def targets(timings: Timings) -> Iterator[Target]:
    ours, cells = TOKENTHRIFT.name, timings.cells
    peers = [peer.name for peer in (LITELLM, HEADROOM) if peer.name in timings.names]
    for manner, workload in (("burst", CONVERSATIONS), ("paced", PACED)):
        cpu = cells[workload].cpu_ms
        yield Target(f"CPU over the relay's, {manner}", cpu[ours] / cpu[RELAY.name], 1.7)
        for peer in peers:
            yield Target(f"{peer}'s CPU over ours, {manner}", cpu[peer] / cpu[ours], 7, True)
    small, large = cells[SMALL], cells[TENFOLD]
    growth = large.cpu_ms[ours] / small.cpu_ms[ours]
    yield Target("CPU growth at ten times the size", growth, large.mean_bytes / small.mean_bytes)
    added = [cells[CONVERSATIONS].added_ms(name, 99) for name in (ours, RELAY.name)]
    yield Target("Added p99 over the relay's", added[0] / max(added[1], 0.001), 3)
    yield Target("Longest collector pause, ms", timings.longest_pause_ms[ours], _LONG_PAUSE_MS)
    served = [timings.throughput["1 KB"][name].per_second for name in (ours, RELAY.name)]
    yield Target("Small requests a second over the relay's", served[0] / served[1], 1 / 3, True)
    yield Target("Memory when idle, MiB", timings.idle_mib[ours], _IDLE_MIB)
    if LITELLM.name in peers:
        for measure, figures, limit in (
            ("Idle memory", timings.idle_mib, 1 / 3),
            ("Memory with open streams", timings.open_mib, 1 / 3),
            ("Start to first answer", timings.start_seconds, 1 / 5),
        ):
            yield Target(f"{measure} over LiteLLM's", figures[ours] / figures[LITELLM.name], limit)
