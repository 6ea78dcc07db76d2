"""The gateway's rules and each key's own, reloaded when their files change."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from proxy.reporting.metrics.calls import Metrics
from proxy.storage.keys import Key
from routing_rules.loader import RulesError, RuleSet, hosted_by, load_rules

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_RETRY_SECONDS = 1.0

_Stamp = tuple[int, int, int] | None


class LiveRules:
    def __init__(self, source: str) -> None:
        """Raises `RulesError` if the first load fails."""
        self._source = source
        self._current = load_rules(source)
        self._stamps = _stamps(self._current.files)

    def __call__(self) -> RuleSet:
        return self._current

    def announce(self, metrics: Metrics) -> None:
        ruleset = self._current
        names = [rule.name for rule in ruleset.rules.rules]
        metrics.rules_reloaded(True, names, ruleset.catalogue.ids)
        for warning in ruleset.warnings:
            log.warning("%s", warning)

    async def watch(self, metrics: Metrics) -> None:
        """Reloads on each edit. Polling works on every file system and with every editor."""
        while self._stamps:
            await asyncio.sleep(POLL_SECONDS)
            if (stamps := _stamps(self._stamps)) != self._stamps:
                await self._reload(stamps, metrics)

    async def _reload(self, before: dict[Path, _Stamp], metrics: Metrics) -> None:
        try:
            self._current = await asyncio.to_thread(load_rules, self._source)
        except RulesError as error:
            files = (*self._current.files, *error.files)
            log.error("keeping the rules in force: %s", error)
            metrics.rules_reloaded(False, (), ())
        else:
            files = self._current.files
            log.info("reloaded %s as revision %s", self._source, self._current.revision)
            self.announce(metrics)
        # Stamps from before the load, so that an edit made during it is seen next time.
        self._stamps = {path: before.get(path, now) for path, now in _stamps(files).items()}


def _stamps(files: Iterable[Path]) -> dict[Path, _Stamp]:
    return {path: _stamp(path) for path in files}


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class _KeyRuleSet:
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
        self._loaded: dict[str, _KeyRuleSet] = {}
        self._failed_at: dict[str, float] = {}
        self._loading = asyncio.Lock()
        self._watchers: list[asyncio.Task[None]] = []

    def of(self, key: Key) -> Callable[[], RuleSet] | None:
        return self._loaded[key.rules] if key.rules else None

    def in_force(self) -> list[RuleSet]:
        return [rules() for rules in self._loaded.values()]

    async def load(self, key: Key) -> bool:
        """Loads a key's rules. On False, refuse the key: they may hold a budget."""
        source, now = key.rules, asyncio.get_running_loop().time()
        if not source or source in self._loaded:
            return True
        async with self._loading:
            if source not in self._loaded and now > self._failed_at.get(source, 0) + _RETRY_SECONDS:
                try:
                    rules = await asyncio.to_thread(LiveRules, source)
                    self._loaded[source] = _KeyRuleSet(self._gateway_rules, rules)
                    self._watchers.append(asyncio.create_task(rules.watch(self._metrics)))
                except RulesError as error:
                    self._failed_at[source] = now
                    log.error("refusing the key %s: %s", key.name, error)
        return source in self._loaded

    async def aclose(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
