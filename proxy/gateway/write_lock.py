"""Letting one of several parallel requests write their shared prefix before the rest go."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from proxy.planning.plan import Plan
from proxy.planning.shadow import NOWHERE

MIN_SHARED_TOKENS = 2048

_Key = tuple[str, str, bytes]


class CacheWriteLock:
    def __init__(self) -> None:
        self._writing: dict[_Key, asyncio.Event] = {}

    async def wait_for_writer(self, plan: Plan) -> bool:
        """True if there was one, and so the plan is out of date."""
        context = plan.context
        patience = context.rules.cache.share_wait_seconds
        if not (self._writing and patience) or context.rules.observe:
            return False
        if not context.may_use("cache_lifetime"):
            return False
        prompt, forecast = context.prompt, plan.cache.forecast
        have = prompt.sizes[forecast.hit] if forecast.hit != NOWHERE else 0
        for marker in reversed(forecast.markers):
            for block in prompt.lookback(marker.block):
                if (prompt.sizes[block] - have) * context.scale < MIN_SHARED_TOKENS:
                    break
                if begun := self._writing.get(_key(plan, block)):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(begun.wait(), patience)
                    return True
        return False

    def enter(self, plan: Plan) -> Callable[[], None]:
        """Call the result once the reply has begun, or never will."""
        if plan.model and not plan.model.cache_markers:
            return lambda: None
        forecast, begun = plan.cache.forecast, asyncio.Event()
        keys = [_key(plan, m.block) for m in forecast.markers if m.block > forecast.hit]
        for key in keys:
            self._writing.setdefault(key, begun)

        def leave() -> None:
            begun.set()
            for key in keys:
                if self._writing.get(key) is begun:
                    del self._writing[key]

        return leave


def _key(plan: Plan, block: int) -> _Key:
    context = plan.context
    return context.tenant.id, plan.cache.forecast.model, context.trimmed.prefix_key(block)
