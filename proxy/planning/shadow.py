"""The shadow cache: our model of the provider's prompt cache, kept once for each view."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

from lru import LRU
from msgspec import Struct
from propcache import cached_property

from proxy.ledger.record import Usage
from proxy.planning.state import Conversation, Entry, View
from proxy.prompt.blocks import ONE_HOUR
from proxy.prompt.prompt import Marker, Prompt

NOWHERE = -1

_REMEMBERED_ENTRIES = 30_000
_Key = tuple[str, View, str, bytes]
"""The tenant, the view, the model and the prefix."""
Lookups = dict[_Key, Entry | None]
"""The entries that one request found, as they were. None for one that it wrote itself."""


class CacheForecast(Struct, frozen=True, dict=True):
    """How far a request reads and writes, in blocks."""

    model: str
    markers: Sequence[Marker]
    hit: int = NOWHERE
    hit_tokens: int = 0

    @cached_property
    def shape(self) -> tuple[str, int, int, int]:
        """The model, the hit, the end of the 1-hour write and the end of all writes."""
        long_end = end = self.hit
        for block, ttl in self.markers:
            if block > end:
                end = block
            if block > long_end and ttl == ONE_HOUR:
                long_end = block
        return self.model, self.hit, long_end, end


class BlockSizes(Struct, frozen=True):
    """The billed size of each prefix, worked out from those of the read and the whole."""

    size_at: Callable[[int], float]
    """Estimated tokens up to and including a block."""
    last_block: int
    hit: int
    read: int
    total: int

    def tokens_at(self, block: int) -> int:
        if block == NOWHERE:
            return 0
        hit_size = self.size_at(self.hit) if self.hit != NOWHERE else 0
        if block <= self.hit:
            return round(self.read * self.size_at(block) / hit_size) if hit_size else self.read
        rest = self.size_at(self.last_block) - hit_size
        fraction = (self.size_at(block) - hit_size) / rest if rest > 0 else 1
        return self.read + round((self.total - self.read) * fraction)


def split(forecast: CacheForecast, sizes: BlockSizes, min_cacheable: int) -> Usage:
    """The prompt's tokens by price class."""
    _, _, long_end, end = forecast.shape
    read = sizes.read

    def cached_through(block: int, at_least: int) -> int:
        tokens = sizes.tokens_at(block)
        return max(tokens, at_least) if tokens >= min_cacheable else at_least

    long = cached_through(long_end, read)
    cached = cached_through(end, long)
    return Usage(sizes.total - cached, read, cached - long, long - read)


class ShadowCache:
    """An index of every tenant's cache entries."""

    def __init__(
        self, entries: "LRU[_Key, Entry] | None" = None, lookups: Lookups | None = None
    ) -> None:
        self._entries: LRU[_Key, Entry] = LRU(_REMEMBERED_ENTRIES) if entries is None else entries
        self._lookups = lookups

    def logging_to(self, lookups: Lookups) -> "ShadowCache":
        """The same index, for a request whose inputs are being captured."""
        return ShadowCache(self._entries, lookups)

    def of(self, tenant: str, view: View, model: str, key_at: Callable[[int], bytes]) -> "Cache":
        return Cache(self._entries, tenant, view, model, key_at, self._lookups)

    def restore(self, tenant: str, conversation: Conversation) -> None:
        for view, by_model in conversation.cache_entries.items():
            for model, entries in by_model.items():
                entries[:] = [
                    _keep(self._entries, (tenant, view, model, e.key), e) for e in entries
                ]


def _keep(entries: "LRU[_Key, Entry]", key: _Key, entry: Entry) -> Entry:
    """Store an entry unless a longer-lived one stands, and return the one that does."""
    standing = entries.get(key)
    if standing and standing.expires >= entry.expires:
        return standing
    entries[key] = entry
    return entry


class Cache(Struct, frozen=True):
    """One tenant's entries for one model, in one view."""

    entries: "LRU[_Key, Entry]"
    tenant: str
    view: View
    model: str
    key_at: Callable[[int], bytes]
    lookups: Lookups | None

    def live(self, key: bytes, at: float) -> Entry | None:
        name = (self.tenant, self.view, self.model, key)
        entry = self.entries.get(name) if self.lookups is None else self._find(name)
        return entry if entry and entry.readable_at <= at < entry.expires else None

    def forecast(
        self, prompt: Prompt, markers: Sequence[Marker], at: float, raising_rewrites: bool = False
    ) -> CacheForecast:
        """With `raising_rewrites`, a 1-hour marker is assumed not to read a 5-minute entry."""
        hit, hit_tokens = NOWHERE, 0
        for marker in reversed(markers):
            for block in prompt.lookback(marker.block) if marker.block > hit else ():
                if block <= hit:
                    break
                entry = self.live(self.key_at(block), at)
                if entry and not (raising_rewrites and entry.ttl < marker.ttl):
                    hit, hit_tokens = block, entry.tokens
        return CacheForecast(self.model, markers, hit, hit_tokens)

    def record(
        self, forecast: CacheForecast, sizes: dict[int, int], started: float, now: float
    ) -> list[Entry]:
        """Renew what was read and add what was written. `sizes` has the cacheable blocks."""
        ttls = dict(forecast.markers)
        touched = []
        for block, tokens in sorted(sizes.items()):
            key = self.key_at(block)
            entry = self.live(key, now)
            ttl = ttls.get(block, 0)
            if entry and (block <= forecast.hit or entry.ttl >= ttl):
                entry.expires = max(entry.expires, started + entry.ttl)
                touched.append(entry)
            elif ttl and block > forecast.hit:
                touched.append(self.keep(Entry(key, block, tokens, ttl, started + ttl, now)))
        return touched

    def keep(self, entry: Entry) -> Entry:
        key = (self.tenant, self.view, self.model, entry.key)
        if self.lookups is not None and self._find(key) is None:
            self.lookups.setdefault(key, None)
        return _keep(self.entries, key, entry)

    def _find(self, key: _Key) -> Entry | None:
        entry = self.entries.get(key)
        if entry and self.lookups is not None and key not in self.lookups:
            self.lookups[key] = copy(entry)
        return entry


class CacheUse(NamedTuple):
    """What one request read and wrote in one view of the cache."""

    cache: Cache
    forecast: CacheForecast
    sizes: dict[int, int]
    """By block, the billed tokens of each prefix that is large enough to be cached."""
