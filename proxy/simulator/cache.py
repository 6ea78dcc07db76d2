"""The prompt cache: which prefixes are held, until when, and what a request pays for them."""

from collections.abc import Iterator
from dataclasses import dataclass

from proxy.simulator.assumptions import Assumptions
from proxy.simulator.blocks import FIVE_MINUTES, HOUR
from proxy.simulator.prompt import Prompt

_SHARE_A_POSITION = ("tool_use", "tool_result")


@dataclass(slots=True)
class _Entry:
    ttl: int
    expires: float

    def renew(self, now: float, seconds: int) -> None:
        self.expires = max(self.expires, now + seconds)


@dataclass(frozen=True, slots=True)
class CacheUse:
    started: float
    read: int
    written_1h: int
    written_5m: int
    writes: list[tuple[int, int]]
    """The key and lifetime of each entry to publish once the reply has begun."""

    def reading(self, tokens: int, ttl: int) -> "CacheUse":
        """With more or fewer of its cached tokens read. Any that it loses are written for `ttl`."""
        hour_end = self.read + self.written_1h
        end = hour_end + self.written_5m
        read = min(tokens, end)
        hour_end = max(hour_end, read) if self.written_1h or ttl == HOUR else read
        return CacheUse(self.started, read, hour_end - read, end - hour_end, self.writes)


class PromptCache:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._sweep_at_size = 1024

    def use(
        self, prompt: Prompt, now: float, minimum: int, assumptions: Assumptions, *, renew: bool
    ) -> CacheUse:
        markers = [(index, ttl) for index, ttl in prompt.markers if prompt.ends[index] >= minimum]
        hit, found = -1, None
        for marked, ttl in markers:
            for index in _lookback(prompt, marked, assumptions.lookback_positions):
                if index <= hit:
                    break
                entry = self._live(prompt.key(index), now)
                if entry and _can_read(ttl, entry, assumptions):
                    hit, found = index, (entry, ttl)
                    break
        if found and renew:
            _renew(*found, now, assumptions)
            if assumptions.hit_renews_shorter_entries:
                for index in range(hit):
                    if shorter := self._live(prompt.key(index), now):
                        shorter.renew(now, shorter.ttl)

        beyond = [(index, ttl) for index, ttl in markers if index > hit]
        read = prompt.ends[hit] if found else 0
        hour_end = max((prompt.ends[index] for index, ttl in beyond if ttl == HOUR), default=read)
        end = prompt.ends[beyond[-1][0]] if beyond else read
        writes = [(prompt.key(index), ttl) for index, ttl in beyond]
        return CacheUse(now, read, hour_end - read, end - hour_end, writes)

    def publish(self, use: CacheUse) -> None:
        now = use.started
        for key, ttl in use.writes:
            entry = self._live(key, now)
            if entry is None or entry.ttl <= ttl or entry.expires <= now + ttl:
                self._entries[key] = _Entry(ttl, now + ttl)
        if len(self._entries) >= self._sweep_at_size:
            self._entries = {k: e for k, e in self._entries.items() if e.expires > now}
            self._sweep_at_size = max(1024, 2 * len(self._entries))

    def _live(self, key: int, now: float) -> _Entry | None:
        entry = self._entries.get(key)
        return entry if entry and entry.expires > now else None


def _lookback(prompt: Prompt, marked: int, positions: int) -> Iterator[int]:
    """The blocks that a marker probes, nearest first."""
    later = None
    for index in range(marked, -1, -1):
        kind = prompt.blocks[index].type
        if kind != later or kind not in _SHARE_A_POSITION:
            positions -= 1
        if positions < 0:
            return
        yield index
        later = kind


def _can_read(marker_ttl: int, entry: _Entry, assumptions: Assumptions) -> bool:
    if marker_ttl > entry.ttl:
        return assumptions.hour_marker_on_short_entry != "rewrites"
    return marker_ttl == entry.ttl or assumptions.short_marker_on_hour_entry != "misses"


def _renew(entry: _Entry, marker_ttl: int, now: float, assumptions: Assumptions) -> None:
    if marker_ttl > entry.ttl and assumptions.hour_marker_on_short_entry == "extends":
        entry.ttl = HOUR
    briefly = marker_ttl < entry.ttl and assumptions.short_marker_on_hour_entry == "reads"
    entry.renew(now, FIVE_MINUTES if briefly else entry.ttl)
