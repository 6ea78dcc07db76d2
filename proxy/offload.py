"""Keeping long computations off the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")
_TURN_SECONDS = 0.005


async def offload_if(is_large: bool, work: Callable[[], _Result]) -> _Result:
    """Small work runs in place, since the hop to a thread would cost more than it does."""
    return await asyncio.to_thread(work) if is_large else work()


class Turns:
    """For a long run of small steps, which has to stay on the loop."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _TURN_SECONDS

    async def give_way(self) -> None:
        if time.monotonic() > self._ends:
            # Not zero: another request needs many rounds of the loop, and would get only one.
            await asyncio.sleep(_TURN_SECONDS / 5)
            self._ends = time.monotonic() + _TURN_SECONDS
