"""The rules that issued keys have of their own, each reloaded as the gateway's are."""

import asyncio
import logging

from proxy.ledger.metrics import Metrics
from proxy.server.live_rules import LiveRules
from proxy.storage.keys import Key
from routing_rules.loader import RulesError, RuleSet

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class KeyRules:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._loaded: dict[str, LiveRules] = {}
        self._failed_at: dict[str, float] = {}
        self._loading = asyncio.Lock()
        self._watchers: list[asyncio.Task[None]] = []

    def of(self, key: Key) -> LiveRules | None:
        return self._loaded[key.rules] if key.rules else None

    def in_force(self) -> list[RuleSet]:
        return [rules() for rules in self._loaded.values()]

    async def load(self, key: Key) -> bool:
        """False if they cannot be loaded. They may hold a budget, so no others stand in."""
        source, now = key.rules, asyncio.get_running_loop().time()
        if not source or source in self._loaded:
            return True
        async with self._loading:
            if source not in self._loaded and now > self._failed_at.get(source, 0) + _RETRY_SECONDS:
                try:
                    rules = self._loaded[source] = await asyncio.to_thread(LiveRules, source)
                    self._watchers.append(asyncio.create_task(rules.watch(self._metrics)))
                except RulesError as error:
                    self._failed_at[source] = now
                    log.error("refusing the key %s: %s", key.name, error)
        return source in self._loaded

    async def aclose(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
