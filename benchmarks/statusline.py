"""How long `tokenthrift statusline` takes, against a Python that does nothing."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.tables import heading, row
from proxy.accounting.account import new_id
from tests.support.agent import CLAUDE_CODE, CODE, Agent
from tests.support.gateway import running

ROUNDS = 21
SESSION_LENGTHS = (1, 300, 3000)
TARGET = 8
"""Times bare Python."""


def seconds(arguments: list[str], url: str) -> tuple[float, bytes]:
    started = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, *arguments],
        input=b'{"session_id": "one"}',
        env={"ANTHROPIC_BASE_URL": url},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - started, ended.stdout


def medians(url: str) -> tuple[float, float]:
    bare, status = [], []
    for _ in range(ROUNDS):
        bare.append(seconds(["-c", "pass"], url)[0])
        taken, line = seconds(["-m", "proxy", "statusline"], url)
        assert b"saved" in line, line
        status.append(taken)
    return statistics.median(bare), statistics.median(status)


async def main(folder: Path) -> int:
    heading("The status line", "Calls in the session", "Bare Python", "`statusline`", "Ratio")
    ratios = []
    async with running(folder) as rig:
        await Agent(rig, headers=CLAUDE_CODE | {"x-claude-code-session-id": "one"}).say(CODE)
        booked = 1
        for calls in SESSION_LENGTHS:
            copies = [replace(rig.records[0], id=new_id()) for _ in range(calls - booked)]
            await rig.server.store.commit(copies, {}, rig.clock())
            booked = calls
            bare, status = await asyncio.to_thread(medians, rig.url)
            ratios.append(status / bare)
            row(
                f"{calls:,}",
                f"{bare * 1e3:.0f} ms",
                f"{status * 1e3:.0f} ms",
                f"{status / bare:.1f}",
            )
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(Path(scratch))))
