"""What each stage of tokenthrift's work costs, measured by leaving out the later ones."""

import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks.speed import loads
from benchmarks.speed.running import CORES, direct, started
from benchmarks.speed.systems import RELAY, TOKENTHRIFT, Place, System
from benchmarks.speed.timing import coding_steps
from benchmarks.tables import heading, row
from proxy.recordings.replay.recording import Recording

_SATURATED_SECONDS = 4


def _up_to(stage: str, place: Place) -> list[str]:
    script = Path(__file__).with_name("probe") / "in_part.py"
    return [sys.executable, str(script), stage, *TOKENTHRIFT.command(place)[1:]]


_SYSTEMS = (
    RELAY,
    System("Relaying unread", partial(_up_to, "relaying")),
    System("With the ledger, metrics and log", partial(_up_to, "booking")),
    System("With reading the prompt", partial(_up_to, "reading")),
    System("With planning and the baseline", TOKENTHRIFT.command),
)


async def print_stages(corpus: Sequence[Recording], peers: Path) -> None:
    os.sched_setaffinity(0, CORES[:1])
    steps = coding_steps(corpus)
    async with AsyncExitStack() as stack:
        running = [await stack.enter_async_context(started(each, peers)) for each in _SYSTEMS]
        alone = await stack.enter_async_context(direct())
        cpu = (await loads.one_at_a_time(running, alone, steps)).cpu_ms
        rates = {
            each.name: (await loads.saturated(each, "1 KB", _SATURATED_SECONDS)).per_second
            for each in running
        }
    columns = "CPU ms", "Over the relay's", "Small requests a second", "Over the relay's"
    heading("Stages", "Work", *columns)
    for name, rate in rates.items():
        ms, share = cpu[name], rate / rates[RELAY.name]
        row(name, f"{ms:.1f}", f"{ms / cpu[RELAY.name]:.2f}", f"{rate:.0f}", f"{share:.2f}")
