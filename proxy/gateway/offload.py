"""Keeping long computations off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


async def offload_if(is_large: bool, work: Callable[[], _Result]) -> _Result:
    """Small work runs in place, since the hop to a thread would cost more than it does."""
    return await asyncio.to_thread(work) if is_large else work()
