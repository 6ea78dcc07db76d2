"""The gateway's rules and each key's own, reloaded when their files change."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from proxy.reporting.metrics.calls import Metrics
from proxy.reporting.page.state import RulesStatus
from proxy.server.open_files import is_open_for_writing
from proxy.storage.keys import Key
from routing_rules.loader import RulesError, RuleSet, hosted_by, load_rules

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
SETTLE_SECONDS = 0.75
_LONGEST_SAVE_SECONDS = 10.0
"""A program that keeps a file open and writes nothing for this long is taken to have finished."""
_RETRY_SECONDS = 1.0

_Stamp = tuple[int, int, int] | None


class LiveRules:
    def __init__(self, source: str) -> None:
        """Raises `RulesError` if the first load fails."""
        self._source = source
        self._current, self._stamps = _first_load(source)
        self._refused: RulesError | None = None

    def __call__(self) -> RuleSet:
        return self._current

    @property
    def status(self) -> RulesStatus:
        return RulesStatus(self._source, self._current, self._refused)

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
            if _stamps(self._stamps) != self._stamps:
                await self._reload(metrics)

    async def _reload(self, metrics: Metrics) -> None:
        files = tuple(self._stamps)
        while True:
            before = await _once_saved(files)
            loaded = await asyncio.to_thread(_load, self._source)
            files = loaded.files
            # Not if a file was edited during the load, or is extended for the first time.
            if _stamps(files).items() <= before.items():
                break
        self._refused = loaded if isinstance(loaded, RulesError) else None
        if isinstance(loaded, RulesError):
            self._stamps = _stamps(self._current.files) | before
            log.error("keeping the rules in force: %s", loaded)
            metrics.rules_reloaded(False, (), ())
        else:
            self._current, self._stamps = loaded, {path: before[path] for path in files}
            log.info("reloaded %s as revision %s", self._source, loaded.revision)
            self.announce(metrics)


def _load(source: str) -> RuleSet | RulesError:
    try:
        return load_rules(source)
    except RulesError as error:
        return error


def _first_load(source: str) -> tuple[RuleSet, dict[Path, _Stamp]]:
    """Waits for any program that is writing the files, but not for them to settle."""
    deadline = time.monotonic() + _LONGEST_SAVE_SECONDS
    before: dict[Path, _Stamp] = {}
    while True:
        loaded = _load(source)
        while any(map(is_open_for_writing, loaded.files)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        after = _stamps(loaded.files)
        if after == before or time.monotonic() >= deadline:
            break
        before = after
    if isinstance(loaded, RulesError):
        raise loaded
    return loaded, {path: before.get(path) for path in after}


async def _once_saved(files: Sequence[Path]) -> dict[Path, _Stamp]:
    """The files' stamps, once they have stopped changing. Part of a file is often valid rules."""
    stamps, changed_at = _stamps(files), time.monotonic()
    while True:
        is_open = any(map(is_open_for_writing, files))
        if (latest := _stamps(files)) != stamps:
            stamps, changed_at = latest, time.monotonic()
        if time.monotonic() - changed_at >= (_LONGEST_SAVE_SECONDS if is_open else SETTLE_SECONDS):
            return stamps
        await asyncio.sleep(POLL_SECONDS)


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

    @property
    def status(self) -> RulesStatus:
        return replace(self._own.status, in_force=self())


class KeyRules:
    def __init__(self, gateway_rules: Callable[[], RuleSet], metrics: Metrics) -> None:
        self._gateway_rules = gateway_rules
        self._metrics = metrics
        self._loaded: dict[str, _KeyRuleSet] = {}
        self._failed_at: dict[str, float] = {}
        self._errors: dict[str, tuple[RulesError, dict[Path, _Stamp]]] = {}
        self._loading = asyncio.Lock()
        self._watchers: list[asyncio.Task[None]] = []

    def of(self, key: Key) -> Callable[[], RuleSet] | None:
        return self._loaded[key.rules] if key.rules else None

    def in_force(self) -> list[RuleSet]:
        return [rules() for rules in self._loaded.values()]

    def statuses(self) -> list[RulesStatus]:
        """Without a file that failed to load and has been edited since, which may be mended."""
        failed = [
            RulesStatus(source, None, error)
            for source, (error, stamps) in self._errors.items()
            if _stamps(stamps) == stamps
        ]
        return [rules.status for rules in self._loaded.values()] + failed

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
                    self._errors.pop(source, None)
                except RulesError as error:
                    self._failed_at[source] = now
                    self._errors[source] = error, _stamps(error.files)
                    log.error("refusing the key %s: %s", key.name, error)
        return source in self._loaded

    async def aclose(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
