"""How fast the ledger books calls, and how fast `tokenthrift report` answers on a large one.

The calls are made up, and booked through the store as the gateway books them.
"""

import asyncio
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import click

from proxy.ledger.observation import Debt, Observation, Parts, ToolUse, Work
from proxy.ledger.period import DAY, timestamp
from proxy.ledger.record import CacheMiss, CallRecord, Decision, Option, Usage
from proxy.ledger.totals import GROUPINGS
from proxy.storage import codec
from proxy.storage.base import State
from proxy.storage.store import open_store
from routing_rules.vocabulary import TASK_CLASSES, TIERS

START = 1_790_000_000
TARGET_SECONDS = 1.0
COMMITS = 4096
STATE = bytes(2000)
DECISIONS = tuple(
    Decision(
        topic,
        "first",
        "it is the cheapest over the expected rest of the conversation",
        tuple(Option(name, 0.1, {"now": 0.04, "later": 0.06}) for name in ("first", "second")),
    )
    for topic in ("routing", "cache_lifetime")
)


def calls(count: int, days: float, per_conversation: int) -> Iterator[CallRecord]:
    """Evenly spread, from 50 conversations at a time and 40 projects."""
    rng = random.Random(0)
    for index in range(count):
        conversation = index // (50 * per_conversation) * 50 + rng.randrange(50)
        tier, task_class = rng.choice(TIERS), rng.choice(TASK_CLASSES)
        actual, saved = rng.random() / 10, rng.uniform(-0.01, 0.05)
        miss = CacheMiss("history_changed", f"messages[{rng.randrange(100)}]", 9000, 0.05)
        yield CallRecord(
            id=f"{rng.getrandbits(96):024x}",
            at=START + index * days * DAY / count,
            tenant="tenant",
            conversation=f"{conversation * 0x9E3779B97F4A7C15 % 2**64:016x}",
            project=f"project-{conversation % 40}",
            subscription=conversation % 10 == 0,
            task_class=task_class,
            rule=task_class,
            requested_model="opus",
            model=tier,
            tier=tier,
            decisions=DECISIONS,
            usage=Usage(input=4, cache_read=rng.randrange(10**5), cache_write_5m=900, output=300),
            miss=miss if rng.random() < 0.03 else None,
            tokens_saved={"json": 200},
            actual_usd=actual,
            baseline_usd=actual + saved,
            savings={"routing": saved},
            arm="holdout" if conversation % 7 == 0 else "treated",
            session=f"{conversation * 0x9E3779B97F4A7C15 % 2**64:016x}",
            context=observation(rng, is_first=index == 0),
        )


def observation(rng: random.Random, is_first: bool) -> Observation:
    """One call of one of 12 tools, which half the time is on one of a project's 300 files."""
    file = rng.randrange(300).to_bytes(8) if rng.random() < 0.5 else b""
    return Observation(
        window=200_000,
        parts=Parts(9000, 12_000, rng.randrange(10**5), 200, 8000),
        opens=rng.random() < 0.03,
        user_turn=rng.random() < 0.1,
        toolset=b"toolset!",
        schemas=tuple((f"tool{n}", 300) for n in range(40)) if is_first else (),
        schemas_usd=0.002,
        uses=(ToolUse(f"tool{rng.randrange(12)}", 900, False, "read" if file else "", file),),
        usd_per_new_token=6e-6,
        work=Work(1, 1, errors=int(rng.random() < 0.03)),
        debt=Debt(file_usd=0.001),
    )


async def fill(folder: Path, records: Iterator[CallRecord]) -> None:
    store = open_store(folder)
    while batch := list(islice(records, 2000)):
        await store.commit(batch, {}, batch[-1].at)
    await store.aclose()


async def commit_cpu(folder: Path, records: list[CallRecord], at_once: int) -> float:
    """Seconds of CPU for each commit of one call and one state, rollups included."""
    store = open_store(folder)

    async def client(own: list[CallRecord]) -> None:
        for record in own:
            await store.commit([record], {record.conversation.encode(): State(STATE)}, record.at)

    started = time.process_time()
    await asyncio.gather(*(client(records[first::at_once]) for first in range(at_once)))
    spent = time.process_time() - started
    await store.aclose()
    return spent / len(records)


def bare_insert_cpu(path: Path, records: list[CallRecord]) -> float:
    """The floor: the same bytes in one row of a table with no index, on the calling thread."""
    rows = [(codec.encode(record) + STATE,) for record in records]
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (b)")
        started = time.process_time()
        for row in rows:
            db.execute("INSERT INTO t VALUES (?)", row)
        return (time.process_time() - started) / len(rows)


def run_report(folder: Path, *options: str) -> tuple[float, float, bytes]:
    """The median wall and CPU seconds of the whole command, and its output."""
    command = [sys.executable, "-m", "proxy", "report", "--data-dir", str(folder), *options]
    wall, cpu = [], []
    for _ in range(3):
        started, before = time.perf_counter(), sum(os.times()[2:4])
        output = subprocess.run(command, check=True, capture_output=True).stdout
        wall.append(time.perf_counter() - started)
        cpu.append(sum(os.times()[2:4]) - before)
    return statistics.median(wall), statistics.median(cpu), output


def time_commits(scratch: Path, days: float, per_conversation: int, requests: int) -> None:
    records = list(calls(COMMITS, days * COMMITS / requests, per_conversation))
    floor = bare_insert_cpu(scratch / "bare.db", records)
    for at_once in (1, 32):
        cpu = asyncio.run(commit_cpu(scratch / f"commits-{at_once}", records, at_once))
        print(
            f"commit, {at_once} at once: {cpu * 1e6:.0f} µs CPU, {cpu / floor:.1f}x a bare insert"
        )


def time_reports(folder: Path, empty: Path, days: float) -> bool:
    since, until = (timestamp(START + days * DAY * share + 137) for share in (0.1, 0.9))
    edges = ("--since", since, "--until", until)
    cases = {f"--by {by}": ("--by", by) for by in GROUPINGS} | {
        "--json": ("--json",),
        "--context": ("--context",),
        "--json, a period cut mid-minute": ("--json", *edges),
        "--csv --by project, the same": ("--csv", "--by", "project", *edges),
        "--csv --by conversation": ("--csv", "--by", "conversation"),
    }
    _, floor, _ = run_report(empty)
    print(f"{'report':<34}{'wall s':>8}{'CPU s':>8}{'CPU / empty ledger':>20}")
    slowest = 0.0
    for name, options in cases.items():
        wall, cpu, _ = run_report(folder, *options)
        if "--context" not in options:  # The long views have no target.
            slowest = max(slowest, wall)
        print(f"{name:<34}{wall:>8.2f}{cpu:>8.2f}{cpu / floor:>19.1f}x")
    return slowest < TARGET_SECONDS


@click.command(help=__doc__)
@click.option("--requests", type=click.IntRange(1, 10**7), default=10**6, show_default=True)
@click.option("--days", type=click.FloatRange(0.01, 3650), default=30, show_default=True)
@click.option("--per-conversation", type=click.IntRange(1), default=40, show_default=True)
def main(requests: int, days: float, per_conversation: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        time_commits(scratch, days, per_conversation, requests)
        folder, empty = scratch / "large", scratch / "empty"
        asyncio.run(fill(empty, iter(())))
        asyncio.run(fill(folder, calls(requests, days, per_conversation)))
        report = json.loads(run_report(folder, "--json")[2])
        counted = report["requests"] + report["subscription"]["requests"]
        if counted != requests:
            sys.exit(f"booked {requests:,} requests, but the report counts {counted:,}")
        size = sum(file.stat().st_size for file in folder.iterdir())
        print(f"{requests:,} requests over {days:g} days: {size / requests:,.0f} bytes each")
        if not time_reports(folder, empty, days):
            sys.exit(f"a report took longer than the target of {TARGET_SECONDS:g} s")


if __name__ == "__main__":
    main()
