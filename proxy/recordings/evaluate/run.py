"""Running the workloads' comparisons side by side, with progress, until done or interrupted."""

import asyncio
import signal
import threading
from asyncio import FIRST_COMPLETED
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from proxy.recordings.evaluate.caller import Caller
from proxy.recordings.evaluate.comparison import Comparison

_PROGRESS_SECONDS = 3
_GRACE_SECONDS = 10
"""How long calls in flight get after an interruption. They are paid for either way."""


async def run_all(
    comparisons: list[Comparison], caller: Caller, show_progress: Callable[[], None]
) -> None:
    """Returns early, with `caller.stopping` set, if interrupted. Raises `EvaluationError`."""
    work = asyncio.gather(*(comparison.run(caller) for comparison in comparisons))
    stop = asyncio.create_task(caller.stopping.wait())
    either: list[asyncio.Future[Any]] = [work, stop]
    with _on_signals(lambda: work.cancel() if stop.done() else caller.stopping.set()):
        while not (work.done() or stop.done()):
            await asyncio.wait(either, timeout=_PROGRESS_SECONDS, return_when=FIRST_COMPLETED)
            show_progress()
        with suppress(TimeoutError, asyncio.CancelledError):
            await asyncio.wait_for(work, _GRACE_SECONDS)
    stop.cancel()
    if caller.error:
        raise caller.error


@contextmanager
def _on_signals(handle: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(handle))
        for number in ((signal.SIGINT, signal.SIGTERM) if is_main else ())
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
