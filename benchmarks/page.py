"""How fast the built-in page answers on a large ledger, and whether it holds up the relay.

The ledger is the one that `benchmarks.ledger` builds. Upstream is the simulator.
"""

import asyncio
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import click
from msgspec.structs import replace

from benchmarks.ledger import START, TARGET_SECONDS, calls, fill
from proxy.cli.demo import DemoClock, staged
from proxy.ledger.period import DAY, timestamp

DAYS = 30
LONG_CONVERSATIONS = 8
LONG_CALLS = 5000
REPEATS = 5
TABS = 4
PROBES = 200
HEADERS = {"x-api-key": "sk-benchmark", "anthropic-version": "2023-06-01"}
BODY = {
    "model": "claude-haiku-5-5",
    "max_tokens": 50,
    "messages": [{"role": "user", "content": "Hi"}],
}

CASES = {
    "30 days": "",
    "24 hours": "since=24h",
    "7 days, by project": "since=7d&by=project",
    "all time": "since=all",
    "a period cut mid-minute": (
        f"since={timestamp(START + 3 * DAY + 137)}&until={timestamp(START + 27 * DAY + 137)}"
    ),
    "rot and rework": "view=context",
    "the rules": "view=rules",
    "all conversations, page 20": "table=conversations&page=20",
    "all workloads": "table=workloads",
    "the start of an ID": "conversation=long",
    "subscription traffic": "billing=subscription",
    f"a conversation of {LONG_CALLS:,} calls": "conversation=long-0",
}


async def build(folder: Path, requests: int, per_conversation: int) -> None:
    """The dearest conversations are long ones, as they are in real traffic."""
    await fill(folder, calls(requests, DAYS, per_conversation))
    await fill(
        folder,
        (
            replace(
                call,
                id=f"long-{index}",
                conversation=f"long-{index % LONG_CONVERSATIONS}",
                subscription=False,
            )
            for index, call in enumerate(calls(LONG_CONVERSATIONS * LONG_CALLS, DAYS, 40))
        ),
    )


async def fetch(session: aiohttp.ClientSession, url: str) -> tuple[float, str]:
    started = time.perf_counter()
    async with session.get(url, raise_for_status=True) as response:
        text = await response.text()
    return time.perf_counter() - started, text


async def probe(session: aiohttp.ClientSession, url: str) -> str:
    waits = []
    for _ in range(PROBES):
        await asyncio.sleep(0.01)
        started = time.perf_counter()
        async with session.post(f"{url}/v1/messages", json=BODY, headers=HEADERS) as response:
            response.raise_for_status()
            await response.read()
        waits.append((time.perf_counter() - started) * 1e3)
    return f"median {statistics.median(waits):.1f} ms, slowest {max(waits):.1f} ms"


async def reload_for_ever(session: aiohttp.ClientSession, url: str) -> None:
    while True:
        await fetch(session, url)


async def measure(folder: Path) -> float:
    """Prints the figures, and returns the slowest answer's seconds."""
    async with (
        staged(folder, DemoClock(START + DAYS * DAY)) as stage,
        aiohttp.ClientSession() as session,
    ):
        url = stage.server.url
        print(f"{'page':<34}{'requests':>10}{'median s':>10}{'slowest s':>11}")
        slowest = 0.0
        for name, query in CASES.items():
            answers = [await fetch(session, f"{url}/?{query}") for _ in range(REPEATS)]
            seconds = [seconds for seconds, _ in answers]
            shown = re.search(r'value="(\d+)" data-figure="requests"', answers[0][1])
            print(
                f"{name:<34}{shown[1] if shown else '':>10}"
                f"{statistics.median(seconds):>10.2f}{max(seconds):>11.2f}"
            )
            slowest = max(slowest, *seconds)

        print(f"a relayed request, with no page open: {await probe(session, url)}")
        tabs = [asyncio.create_task(reload_for_ever(session, url)) for _ in range(TABS)]
        print(
            f"a relayed request, with {TABS} tabs reloading flat out: {await probe(session, url)}"
        )
        for tab in tabs:
            tab.cancel()
        await asyncio.wait(tabs)
    return slowest


@click.command(help=__doc__)
@click.option("--requests", type=click.IntRange(1000, 10**7), default=10**6, show_default=True)
@click.option("--per-conversation", type=click.IntRange(1), default=40, show_default=True)
def main(requests: int, per_conversation: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(build(Path(name), requests, per_conversation))
        if asyncio.run(measure(Path(name))) >= TARGET_SECONDS:
            sys.exit(f"a page took longer than the target of {TARGET_SECONDS:g} s")


if __name__ == "__main__":
    main()
