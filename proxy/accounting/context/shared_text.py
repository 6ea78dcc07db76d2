"""Finding text that requests share inside one block, where no cache marker can reach it.

Only hashes are kept, and only in memory: of each large block, and of its first and last bytes
at a series of lengths.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from lru import LRU
from xxhash import xxh3_64_intdigest

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.clients import CODING_CLIENTS
from proxy.prompt.prompt import SYSTEM
from routing_rules.catalogue import Model

_REMEMBERED_HASHES = 40_000
_BLOCKS_EXAMINED = 4
_LENGTHS = tuple(round(2048 * 1.1**step) for step in range(80))
"""In bytes, up to about 4 MB. A shared length is understated by less than a tenth."""


class _Sighting(NamedTuple):
    at: float
    was_repeat: bool


class _Shared(NamedTuple):
    """How many bytes of a block a recent request also had."""

    size: int = 0
    cached: int = 0
    """Those that had been shared before, so that their cache write is already counted."""


class SharedTexts:
    """The large text blocks of recent opening requests."""

    def __init__(self) -> None:
        self._seen: LRU[int, _Sighting] = LRU(_REMEMBERED_HASHES)

    def saving_if_split(self, context: RequestContext, model: Model, usage: Usage) -> float:
        """Notes an answered request, and estimates what a block of its own would have saved."""
        prompt = context.prompt
        # A coding agent's blocks are not its user's to arrange.
        if not prompt.is_opening or context.caller.client in CODING_CLIENTS:
            return 0.0
        prices, scale = model.prices_at(usage.prompt), usage.prompt / max(prompt.tokens, 1)
        large = [
            (number, span)
            for number in range(prompt.starts[SYSTEM], len(prompt.blocks))
            if (span := prompt.blocks[number].text_span) and span[1] - span[0] > _LENGTHS[0]
        ]
        usd = 0.0
        for number, span in large[-_BLOCKS_EXAMINED:]:
            text = memoryview(prompt.body)[slice(*prompt.in_body(number, span))]
            earlier = prompt.prefix_key(number - 1) if number else b""
            seed = xxh3_64_intdigest(f"{context.caller.tenant} {model.id}".encode() + earlier)
            shared = self._note(text, seed, context.now)
            tokens = prompt.blocks[number].tokens
            per_byte = tokens * scale / len(text)
            end = (prompt.sizes[number] - tokens) * scale + shared.size * per_byte
            if not shared.size or end < model.min_cacheable or end <= usage.cache_read:
                continue
            is_written = end <= usage.cache_read + usage.cache_write
            paid = prices.cache_write_5m if is_written else prices.input
            first_write = (shared.size - shared.cached) * (prices.cache_write_5m - paid)
            usd += (shared.size * (paid - prices.cache_read) - first_write) * per_byte
        return max(usd, 0.0)

    def _note(self, text: memoryview, seed: int, now: float) -> _Shared:
        """Nothing for a block that has come again whole, since a marker can cache that."""
        ends = [self._note_end(_hashes(text, seed, from_end), now) for from_end in (False, True)]
        is_whole = self._sight(xxh3_64_intdigest(text, seed), now) is not None
        return _Shared() if is_whole else max(ends)

    def _note_end(self, hashes: Iterator[tuple[int, int]], now: float) -> _Shared:
        size = cached = 0
        for length, key in hashes:
            if last := self._sight(key, now):
                size, cached = length, length if last.was_repeat else cached
        return _Shared(size, cached)

    def _sight(self, key: int, now: float) -> _Sighting | None:
        """Notes a hash. Returns its last sighting, if a cache entry would have lasted since."""
        last = self._seen.get(key)
        last = last if last and now - last.at < FIVE_MINUTES else None
        self._seen[key] = _Sighting(now, last is not None)
        return last


def _hashes(text: memoryview, seed: int, from_end: bool) -> Iterator[tuple[int, int]]:
    """Each length that the text exceeds, with a hash of that many of its first or last bytes."""
    size, done, key = len(text), 0, seed ^ from_end
    for length in takewhile(lambda length: length < size, _LENGTHS):
        part = text[size - length : size - done] if from_end else text[done:length]
        done, key = length, xxh3_64_intdigest(part, key)
        yield length, key
