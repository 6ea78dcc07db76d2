"""Sharing replays out between processes. Run as a module, it is one of those processes.

Each replay is played whole by one process, so its result does not depend on how many there are.
"""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from proxy.collector import collect_rarely
from proxy.recordings.replay.recording import Recording, Turn
from proxy.recordings.replay.runner import Result, Setup, replay_together

_GATEWAY_WORK = 5
"""A request through the gateway takes about as long as this many sent directly."""
WORK_PER_PROCESS = 3_000
"""In direct requests. With less to do, a process would not make up for its start."""


class WorkerError(Exception):
    """A process ended without its results."""


class _Share(NamedTuple):
    """One process's results, and how many requests it found in the files."""

    results: list[Result]
    requests: int


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


async def replay_on_cores(
    recordings: Sequence[Recording],
    setups: Sequence[Setup],
    cores: int,
    on_exchange: Callable[[Turn], None],
) -> list[Result]:
    """A result for each setup. `on_exchange` follows the share that this process plays itself."""
    requests = sum(len(recording.times) for recording in recordings)
    worthwhile = requests * sum(map(_work, setups)) // WORK_PER_PROCESS
    own, *others = shares = _shares(setups, max(min(cores, len(setups), worthwhile), 1))
    tasks = [asyncio.create_task(_in_worker(recordings, [setups[n] for n in s])) for s in others]
    here = asyncio.create_task(_play(recordings, [setups[n] for n in own], on_exchange))
    try:
        played = await asyncio.gather(here, *tasks)
    finally:
        for task in (here, *tasks):
            if not task.cancelling():  # A second time would cut its clean-up short.
                task.cancel()
        await asyncio.wait([here, *tasks])
    if len({each.requests for each in played}) > 1:
        # Each process opens the files itself. One may have gone, or be ours alone, like /dev/stdin.
        return await replay_together(recordings, setups)
    by_place = {
        place: result
        for share, found in zip(shares, played, strict=True)
        for place, result in zip(share, found.results, strict=True)
    }
    return [by_place[place] for place in range(len(setups))]


def _work(setup: Setup) -> int:
    return _GATEWAY_WORK if setup.rules else 1


def _shares(setups: Sequence[Setup], count: int) -> list[list[int]]:
    """The setups' places, in groups of about equal work. The first group has the most."""
    shares: list[list[int]] = [[] for _ in range(count)]

    def work_in(share: list[int]) -> int:
        return sum(_work(setups[place]) for place in share)

    for place in sorted(range(len(setups)), key=lambda place: -_work(setups[place])):
        min(shares, key=work_in).append(place)
    return sorted(shares, key=work_in, reverse=True)


async def _play(
    recordings: Sequence[Recording], setups: Sequence[Setup], on_exchange: Callable[[Turn], None]
) -> _Share:
    requests = 0

    def count(turn: Turn) -> None:
        nonlocal requests
        requests += 1
        on_exchange(turn)

    results = await replay_together(recordings, setups, count)
    return _Share(results, requests)


async def _in_worker(recordings: Sequence[Recording], setups: Sequence[Setup]) -> _Share:
    job, pipe = pickle.dumps((recordings, setups)), asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise WorkerError(f"cannot start a process: {error.strerror}") from None
    try:
        output, errors = await process.communicate(job)
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    if process.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise WorkerError(f"a process ended with status {process.returncode}. {cause}".strip())
    sys.stderr.write(errors.decode(errors="replace"))
    share = _Share(*pickle.loads(output))
    for result in share.results:
        for played, recording in zip(result.played, recordings, strict=True):
            played.recording = recording
    return share


def _main() -> None:
    parent = os.getppid()

    def stop_if_orphaned(_: Turn) -> None:
        if os.getppid() != parent:
            sys.exit(1)

    logging.disable(logging.WARNING)
    recordings, setups = pickle.load(sys.stdin.buffer)
    with collect_rarely():
        results, requests = asyncio.run(_play(recordings, setups, stop_if_orphaned))
    for result in results:
        for played in result.played:
            # The parent has the prompts already.
            played.recording = replace(played.recording, exchanges=partial(iter, ()))
    pickle.dump((results, requests), sys.stdout.buffer)


if __name__ == "__main__":
    _main()
