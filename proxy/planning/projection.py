"""What to expect of the rest of one conversation, from its own pace and its tenant's habits."""

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from propcache import cached_property

from proxy.planning.state import Conversation
from proxy.planning.traffic_stats import AGE_BUCKETS, GAP_EDGES, TrafficStats, Wait, age_bucket

WAITS: tuple[Wait, ...] = ("tool", "turn")

_TENANT_WEIGHT: dict[Wait, float] = {"tool": 300, "turn": 25}
"""How many of a conversation's own gaps it takes to count as much as the tenant's."""
_MIN_END_CHANCE = 1 / 500
_LAST_POINT = len(GAP_EDGES)


class Curve(NamedTuple):
    """A chance at 0 seconds and at each of `GAP_EDGES`, with straight lines between."""

    points: list[float]

    def at(self, seconds: float) -> float:
        before, after, fraction = _between_points(seconds)
        points = self.points
        return points[before] + (points[after] - points[before]) * fraction


@lru_cache(maxsize=512)
def _between_points(seconds: float) -> tuple[int, int, float]:
    """The points on each side of a time, and its share of the way. Most plans ask the same."""
    bucket = bisect_right(GAP_EDGES, seconds)
    if bucket == _LAST_POINT:
        return bucket, bucket, 0.0
    lower = GAP_EDGES[bucket - 1] if bucket else 0
    return bucket, bucket + 1, max(seconds - lower, 0) / (GAP_EDGES[bucket] - lower)


class Survival(NamedTuple):
    lasting: Curve
    """That a wait lasts longer than a given time."""
    useful: Curve
    """That it does, and then ends with a request that could read the cache."""


class Projection:
    def __init__(self, stats: TrafficStats, conversation: Conversation, age: int) -> None:
        """`age` is the conversation's once the current request has been counted."""
        self.stats = stats
        self._conversation = conversation
        self._age = age
        self._survivals: dict[Wait, Survival] = {}

    def survival(self, wait: Wait) -> Survival:
        if known := self._survivals.get(wait):
            return known
        waits, bucket = self.stats.waits[wait], age_bucket(self._age)
        resumed, broken = (n[bucket] / waits.opened[bucket] for n in (waits.resumed, waits.broken))
        scale = _TENANT_WEIGHT[wait] / sum(waits.gaps)
        own = self._conversation.gaps[wait]
        gaps = [mine + usual * scale for mine, usual in zip(own, waits.gaps, strict=True)]
        useful = [resumed * share for share in _tail(gaps)]
        never = max(1 - resumed - broken, 0.0)
        lasting = [
            never + kept + broken * share
            for kept, share in zip(useful, _tail(waits.broken_gaps), strict=True)
        ]
        survival = self._survivals[wait] = Survival(Curve(lasting), Curve(useful))
        return survival

    @cached_property
    def requests_per_turn(self) -> float:
        usual = sum(self.stats.waits["tool"].opened) / sum(self.stats.waits["turn"].opened)
        own = self._conversation.gaps
        weight = _TENANT_WEIGHT["turn"]
        return 1 + (sum(own["tool"]) + weight * usual) / (sum(own["turn"]) + weight)

    def share(self, wait: Wait) -> float:
        turns = 1 / self.requests_per_turn
        return turns if wait == "turn" else 1 - turns

    @cached_property
    def requests_left(self) -> float:
        """The expected number after this one."""
        left, alive = 0.0, 1.0
        tool, turn = self.stats.waits["tool"], self.stats.waits["turn"]
        for bucket in range(age_bucket(self._age), AGE_BUCKETS):
            opened = tool.opened[bucket] + turn.opened[bucket]
            resumed = tool.resumed[bucket] + turn.resumed[bucket]
            ending = max(1 - resumed / opened, _MIN_END_CHANCE)
            is_last = bucket == AGE_BUCKETS - 1
            span = 2 ** (bucket + 1) - max(self._age, 2**bucket)
            survivors = 0.0 if is_last else (1 - ending) ** span
            left += alive * (1 - ending) * (1 - survivors) / ending
            alive *= survivors
        return left

    @cached_property
    def turns_left(self) -> float:
        """The expected number of user turns after the current one."""
        return max(0.0, (self.requests_left + 1) / self.requests_per_turn - 1)

    def floor_share(self, rank: int) -> float:
        """Of user turns, those whose lowest allowed tier is this one."""
        floors = self.stats.floors
        return floors[rank] / sum(floors) if rank < len(floors) else 0.0


def _tail(counts: list[float]) -> list[float]:
    """The share that is longer than each bucket's lower edge, and then 0."""
    total = sum(counts)
    return [1 - below / total for below in accumulate(counts, initial=0.0)]
