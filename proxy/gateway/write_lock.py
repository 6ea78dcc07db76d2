"""Letting one of several parallel requests write their shared prefix before the rest go."""

import asyncio
from contextlib import suppress

from proxy.levers.cache_lifetime import CacheLifetime
from proxy.planning.plan import Plan
from proxy.planning.shadow import NOWHERE

MIN_SHARED_TOKENS = 2048

_Key = tuple[str, str, bytes]


class CacheWriteLock:
    """The cache entries that are being written, each with the plan that writes it."""

    def __init__(self) -> None:
        self._writers: dict[_Key, tuple[Plan, asyncio.Event]] = {}

    async def wait_for_writer(self, plan: Plan) -> bool:
        """True if there was one, and so the plan is out of date."""
        context, forecast = plan.context, plan.forecast
        prompt, timeout = context.prompt, context.rules.cache.share_wait_seconds
        if not (self._writers and timeout) or context.restrictions(CacheLifetime.name):
            return False
        have = prompt.sizes[forecast.hit] if forecast.hit != NOWHERE else 0
        for marker in reversed(forecast.markers):
            for block in prompt.lookback(marker.block):
                if (prompt.sizes[block] - have) * context.scale < MIN_SHARED_TOKENS:
                    break
                if writer := self._writers.get(_key(plan, block)):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(writer[1].wait(), timeout)
                    return True
        return False

    def acquire(self, plan: Plan) -> None:
        if plan.model is None or plan.model.cache_markers:
            for key in _written(plan):
                self._writers.setdefault(key, (plan, asyncio.Event()))

    def release(self, plan: Plan) -> None:
        """Call it once the reply has begun, or never will."""
        for key in _written(plan) if self._writers else ():
            if (writer := self._writers.get(key)) and writer[0] is plan:
                self._writers.pop(key)[1].set()


def _written(plan: Plan) -> list[_Key]:
    return [_key(plan, m.block) for m in plan.forecast.markers if m.block > plan.forecast.hit]


def _key(plan: Plan, block: int) -> _Key:
    return plan.context.tenant.id, plan.forecast.model, plan.variant.prefix_key(block)
