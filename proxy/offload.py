"""Keeping long computations off the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")
_TURN_SECONDS = 0.005


async def offload_if(is_large: bool, work: Callable[[], _Result]) -> _Result:
    """Runs large work in a thread, and small work in place, where a thread would cost more."""
    return await asyncio.to_thread(work) if is_large else work()


class Turns:
    """Time slices for a long computation that has to stay on the event loop."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _TURN_SECONDS

    async def give_way(self) -> None:
        if time.monotonic() > self._ends:
            # Not zero: another request needs many rounds of the loop, and would get only one.
            await asyncio.sleep(_TURN_SECONDS / 5)
            self._ends = time.monotonic() + _TURN_SECONDS
