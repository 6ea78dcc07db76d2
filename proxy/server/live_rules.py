"""The rules in force, reloaded when their files change."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from proxy.reporting.metrics.calls import Metrics
from routing_rules.loader import RulesError, RuleSet, load_rules

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25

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
        """Polls, because that works on every file system and through every editor's way to save."""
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
