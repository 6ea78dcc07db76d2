"""Times `tokenthrift replay` of three presets, beside another installation's.

uv run python -m benchmarks.replay_time RECORDINGS [--against OTHER/bin/tokenthrift]
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import click

from benchmarks.tables import heading, row

TARGET = 4
"""Times as many requests a second as the other installation."""


def measure(name: str, program: Path, recordings: Path) -> float:
    """Prints a row, and returns the seconds that a request took on the clock."""
    before, started = os.times(), time.perf_counter()
    done = subprocess.run([program, "replay", recordings], capture_output=True, text=True)
    seconds, after = time.perf_counter() - started, os.times()
    if done.returncode or not (found := re.match(r"([\d,]+) request", done.stdout)):
        raise click.ClickException(f"{program} failed: {done.stderr.strip()}")
    requests = int(found[1].replace(",", ""))
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    row(name, requests, f"{1000 * seconds / requests:.1f}", f"{1000 * cpu / requests:.1f}")
    return seconds / requests


@click.command(help=__doc__)
@click.argument("recordings", type=click.Path(exists=True, path_type=Path))
@click.option("--against", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(recordings: Path, against: Path | None) -> None:
    heading("Replay of three presets", "Program", "Requests", "ms each", "CPU ms each")
    ours = measure("This one", Path(sys.executable).with_name("tokenthrift"), recordings)
    if against and (ratio := measure("The other", against, recordings) / ours) < TARGET:
        raise click.ClickException(f"missed: {ratio:.1f} times as fast, and the target is {TARGET}")


if __name__ == "__main__":
    main()
