"""The rules that issued keys have of their own, each reloaded as the gateway's are."""

import asyncio
import logging
from collections.abc import Callable

from proxy.reporting.metrics.calls import Metrics
from proxy.server.live_rules import LiveRules
from proxy.storage.keys import Key
from routing_rules.loader import RulesError, RuleSet, hosted_by

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class _Hosted:
    """A key's rules on the gateway's providers and prices, as of the latest reload of either."""

    def __init__(self, gateway: Callable[[], RuleSet], own: LiveRules) -> None:
        self._gateway, self._own = gateway, own
        self._sources = gateway(), own()
        self._current = hosted_by(*self._sources)

    def __call__(self) -> RuleSet:
        host, guest = self._gateway(), self._own()
        if host is not self._sources[0] or guest is not self._sources[1]:
            self._sources, self._current = (host, guest), hosted_by(host, guest)
        return self._current


class KeyRules:
    def __init__(self, gateway_rules: Callable[[], RuleSet], metrics: Metrics) -> None:
        self._gateway_rules = gateway_rules
        self._metrics = metrics
        self._loaded: dict[str, _Hosted] = {}
        self._failed_at: dict[str, float] = {}
        self._loading = asyncio.Lock()
        self._watchers: list[asyncio.Task[None]] = []

    def of(self, key: Key) -> Callable[[], RuleSet] | None:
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
                    rules = await asyncio.to_thread(LiveRules, source)
                    self._loaded[source] = _Hosted(self._gateway_rules, rules)
                    self._watchers.append(asyncio.create_task(rules.watch(self._metrics)))
                except RulesError as error:
                    self._failed_at[source] = now
                    log.error("refusing the key %s: %s", key.name, error)
        return source in self._loaded

    async def aclose(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
