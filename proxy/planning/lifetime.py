"""How long a cache entry is made to live: its TTL, and keep-alive reads through a pause."""

from typing import NamedTuple

from proxy.planning.projection import WAITS, Projection
from proxy.planning.traffic_stats import Wait
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from routing_rules.catalogue import Prices

KEEPALIVE_INTERVAL = {FIVE_MINUTES: 285, ONE_HOUR: 3540}
"""By TTL: the rest is margin for the network, and for a busy gateway."""

_TRUST_IN_PAUSES = 0.75
"""The hour is paid for now and cannot be taken back, while five minutes can still be raised at
the next cold moment, when more is known. So pauses that are only foreseen count for less."""


class KeepalivePlan(NamedTuple):
    """The best number of keep-alives for one pause, and what the pause is then expected to cost."""

    calls: int
    usd: float
    unkept_usd: float


def write_price(prices: Prices, ttl: int) -> float:
    return prices.cache_write_1h if ttl == ONE_HOUR else prices.cache_write_5m


def best_keepalive_plan(
    projection: Projection,
    wait: Wait,
    *,
    ttl: int,
    read_usd: float,
    rewrite_usd: float,
    limit: int,
    head_start: float = 0.0,
) -> KeepalivePlan:
    """`head_start` is how long before the pause began the entry was last renewed."""
    lasting, useful = projection.survival(wait)
    interval = KEEPALIVE_INTERVAL[ttl]
    unkept = rewrite_usd * useful.at(ttl - head_start)
    unavoidable = rewrite_usd * useful.at(limit * interval - head_start + ttl)
    best, reads = KeepalivePlan(0, unkept, unkept), 0.0
    for count in range(1, limit + 1):
        sent_at = count * interval - head_start
        reads += read_usd * lasting.at(sent_at)
        if reads + unavoidable >= best.usd:
            break
        usd = reads + rewrite_usd * useful.at(sent_at + ttl)
        if usd < best.usd:
            best = KeepalivePlan(count, usd, unkept)
    return best


def later_cost(
    projection: Projection, prices: Prices, ttl: int, tokens: int, keepalive_limit: int
) -> dict[str, float]:
    """What the rest of the conversation costs in the parts that depend on its TTL."""
    write = write_price(prices, ttl)
    per_token_and_request = sum(
        projection.share(wait)
        * best_keepalive_plan(
            projection,
            wait,
            ttl=ttl,
            read_usd=prices.cache_read,
            rewrite_usd=write - prices.cache_read,
            limit=keepalive_limit,
        ).usd
        for wait in WAITS
    )
    left = projection.requests_left
    growth = projection.stats.growth.value * left
    return {
        "later writes": growth * write,
        "pauses": per_token_and_request * (left + 1) * (tokens + growth) * _TRUST_IN_PAUSES,
    }
