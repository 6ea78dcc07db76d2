"""Which prefixes come again, for requests that do not simply extend the one before."""

from typing import NamedTuple

from lru import LRU

from proxy.planning.state import Tenant
from proxy.planning.traffic_stats import Mean
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, Prompt

_TENANT_WEIGHT = 3
_LEADING_BLOCKS, _TRAILING_BLOCKS = 24, 40


class PrefixReuse(NamedTuple):
    """What a tenant's other requests say of one request's prefixes."""

    shared_end: int | None = None
    """The last block of the longest prefix that a recent request also had."""
    chance: float = 0.0
    """That a later request extends this one, going by others with its tools and system prompt."""
    dropped: int = 0
    """How many blocks followed `shared_end` in that recent request, and are not in this one."""


class _Sighting(NamedTuple):
    at: float
    blocks_after: int


class PrefixTracker:
    """The prefixes of recent requests, and how often each kind of request has been extended."""

    def __init__(self) -> None:
        self._seen: LRU[tuple[str, bytes], _Sighting] = LRU(30_000)
        self._ends_reused: LRU[tuple[str, bytes], Mean] = LRU(5_000)

    def reuse_of(self, tenant: Tenant, prompt: Prompt, now: float) -> PrefixReuse:
        own = self._ends_reused.get((tenant.id, _kind(prompt))) or Mean(0, 0)
        usual = tenant.ends_reused.value
        chance = (own.total + _TENANT_WEIGHT * usual) / (own.count + _TENANT_WEIGHT)
        for block in reversed(_watched(prompt)):
            seen = self._seen.get((tenant.id, prompt.prefix_key(block)))
            if seen is not None and now - seen.at < FIVE_MINUTES:
                return PrefixReuse(prompt.markable_at_or_before(block), chance, seen.blocks_after)
        return PrefixReuse(None, chance)

    def offer(self, tenant: Tenant, prompt: Prompt, now: float) -> bytes:
        """Note a request's prefixes. Its end counts as unused until `reused` is told its kind."""
        last = len(prompt.blocks) - 1
        for block in _watched(prompt):
            self._seen[tenant.id, prompt.prefix_key(block)] = _Sighting(now, last - block)
        kind = _kind(prompt)
        self._ends_reused.setdefault((tenant.id, kind), Mean(0, 0)).add(0)
        tenant.ends_reused.add(0)
        return kind

    def reused(self, tenant: Tenant, kind: bytes) -> None:
        for mean in (self._ends_reused.get((tenant.id, kind)), tenant.ends_reused):
            if mean:
                mean.total = min(mean.total + 1, mean.count)


def _kind(prompt: Prompt) -> bytes:
    head_end = prompt.starts[FIRST_MESSAGE] - 1
    return (prompt.prefix_key(head_end) if head_end >= 0 else b"") + bytes([prompt.is_opening])


def _watched(prompt: Prompt) -> list[int]:
    """From the last tool on; in a long history, only near its start and its end."""
    blocks = range(max(prompt.starts[SYSTEM] - 1, 0), len(prompt.blocks))
    if len(blocks) <= _LEADING_BLOCKS + _TRAILING_BLOCKS:
        return list(blocks)
    return [*blocks[:_LEADING_BLOCKS], *blocks[-_TRAILING_BLOCKS:]]
