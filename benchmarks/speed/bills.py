"""What the simulator bills for the same conversations through each system.

Requests follow each other at once, so no cache expires and keeping one alive earns nothing.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.speed.running import CORES, FailedRequestError, started
from benchmarks.speed.systems import RELAY, System
from benchmarks.speed.workloads import recorded
from benchmarks.tables import heading, row
from proxy.recordings.replay.recording import ClientCache, Recording

_CLIENTS_THAT_CACHE = ("claude-code", "pi-coding-agent")


async def compare(
    systems: Sequence[System], corpus: Sequence[Recording], per_source: int, peers: Path
) -> None:
    sources: dict[str, list[Recording]] = defaultdict(list)
    for recording in corpus:
        if len(sources[recording.source]) < per_source:
            sources[recording.source].append(recording)
    os.sched_setaffinity(0, CORES)
    cores = asyncio.Semaphore(len(CORES))

    async def bill(system: System) -> dict[str, float | None]:
        async with cores:
            click.echo(f"Billing: {system.name}", err=True)
            return await _bill(system, sources, peers)

    others = [system for system in systems if system is not RELAY]
    unchanged, *bills = await asyncio.gather(*map(bill, [RELAY, *others]))
    names = [system.name for system in others]
    heading("Saved, with no pauses", "Source", "Markers", "Requests", "Unchanged", *names)
    for source, recordings in sources.items():
        if not (whole := unchanged[source]):
            raise click.ClickException(f"the simulator refuses {source} as it was recorded")
        shares = [
            "failed" if (usd := b[source]) is None else f"{1 - usd / whole:.1%}" for b in bills
        ]
        requests = sum(len(recording.times) for recording in recordings)
        row(source, _markers(source), requests, f"${whole:.2f}", *shares)


async def _bill(
    system: System, sources: dict[str, list[Recording]], peers: Path
) -> dict[str, float | None]:
    bills: dict[str, float | None] = {}
    async with started(system, peers, pinned=False) as running:
        simulator = running.upstream.simulator
        for source, recordings in sources.items():
            simulator.calls.clear()
            try:
                for recording in recordings:
                    for step in recorded(recording, _markers(source), stream=False):
                        await running.send(step)
                bills[source] = simulator.total_usd
            except FailedRequestError as error:
                click.echo(f"{source}: {error.message}", err=True)
                bills[source] = None
    return bills


def _markers(source: str) -> ClientCache:
    return "5m" if source.startswith(_CLIENTS_THAT_CACHE) else "none"
