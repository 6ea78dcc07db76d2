"""The `tokenthrift` command, noting which package has the CPU. SIGUSR1 writes and resets that."""

import json
import signal
import time
from collections import defaultdict
from pathlib import Path
from types import FrameType

from proxy.cli import main

_OURS = ("proxy", "routing_rules", "serializers")
_NETWORK = ("aiohttp", "uvloop", "asyncio")

_seconds: dict[str, float] = defaultdict(float)
_last = [0.0, 0.0]


def _owner(frame: FrameType | None) -> str:
    """Time in a library is its caller's, unless the library is the network's."""
    while frame:
        parts = frame.f_globals.get("__name__", "").split(".")
        if parts[0] in _NETWORK:
            break
        if parts[0] in _OURS:
            return ".".join(parts[:2])
        frame = frame.f_back
    return "aiohttp and the event loop"


def _sample(_: int, frame: FrameType | None) -> None:
    own = time.thread_time()
    others = time.process_time() - own
    _seconds[_owner(frame)] += own - _last[0]
    _seconds["other threads"] += others - _last[1]
    _last[:] = own, others


def _write(_: int, frame: FrameType | None) -> None:
    Path("profile.json").write_text(json.dumps(_seconds))
    _seconds.clear()


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _sample)
    signal.signal(signal.SIGUSR1, _write)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    main()
