"""What to expect of the rest of one conversation, from its own pace and its tenant's habits."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from proxy.planning.habits import AGE_BUCKETS, GAP_EDGES, Habits, Wait, age_bucket
from proxy.planning.state import Conversation

WAITS: tuple[Wait, ...] = ("tool", "turn")

_TENANT_WEIGHT: dict[Wait, float] = {"tool": 300, "turn": 25}
"""How many of a conversation's own gaps it takes to count as much as the tenant's."""
_MIN_END_CHANCE = 1 / 500


class Outlook:
    def __init__(self, habits: Habits, conversation: Conversation) -> None:
        self.habits = habits
        self._conversation = conversation
        self._age = conversation.requests + 1
        self._tails: dict[Wait, list[float]] = {}

    def end_chance(self, wait: Wait) -> float:
        """That a wait of this kind, at this age, is the conversation's last."""
        waits, bucket = self.habits.waits[wait], age_bucket(self._age)
        return 1 - waits.resumed[bucket] / waits.opened[bucket]

    def longer_than(self, wait: Wait, seconds: float) -> float:
        """The chance that a wait which does end lasts longer than this."""
        tail = self._tails.get(wait) or self._tail(wait)
        bucket = bisect_right(GAP_EDGES, seconds)
        if bucket == len(GAP_EDGES):
            return 0.0
        lower = GAP_EDGES[bucket - 1] if bucket else 0
        fraction = (seconds - lower) / (GAP_EDGES[bucket] - lower)
        return tail[bucket] + (tail[bucket + 1] - tail[bucket]) * fraction

    @cached_property
    def requests_per_turn(self) -> float:
        usual = sum(self.habits.waits["tool"].opened) / sum(self.habits.waits["turn"].opened)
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
        for bucket in range(age_bucket(self._age), AGE_BUCKETS):
            opened = sum(self.habits.waits[wait].opened[bucket] for wait in WAITS)
            resumed = sum(self.habits.waits[wait].resumed[bucket] for wait in WAITS)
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
        floors = self.habits.floors
        return floors[rank] / sum(floors) if rank < len(floors) else 0.0

    def _tail(self, wait: Wait) -> list[float]:
        usual, own = self.habits.waits[wait].gaps, self._conversation.gaps[wait]
        scale = _TENANT_WEIGHT[wait] / sum(usual)
        counts = [mine + theirs * scale for mine, theirs in zip(own, usual, strict=True)]
        total = sum(counts)
        tail = self._tails[wait] = [1 - below / total for below in accumulate(counts, initial=0.0)]
        return tail
