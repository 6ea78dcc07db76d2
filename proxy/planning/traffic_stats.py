"""How a tenant's conversations tend to go, as counts that start from a shipped prior."""

from bisect import bisect_right
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec
from msgspec import Struct, field

Wait = Literal["tool", "turn"]
"""What a conversation waits for after an answer: a tool's result, or the person."""

GAP_EDGES = (240, 300, 600, 900, 1200, 1800, 2400, 3600, 7200, 14400, 28800, 57600, 172800)
"""Upper edges, in seconds, of the buckets that gaps between requests are counted in."""
AGE_BUCKETS = 9
"""A conversation's age in requests: 1, 2 to 3, 4 to 7, and so on up to 256 or more."""

_MEMORY = 50_000
"""Counts are halved past this, so that old traffic fades."""


def gap_bucket(seconds: float) -> int:
    return min(bisect_right(GAP_EDGES, seconds), len(GAP_EDGES) - 1)


def age_bucket(requests: int) -> int:
    return min(max(requests, 1).bit_length(), AGE_BUCKETS) - 1


def take_back(counts: list[float], bucket: int) -> None:
    """Counts fade, so less than a whole one may be left, and that stays."""
    if counts[bucket] >= 1:
        counts[bucket] -= 1


class Mean(Struct, array_like=True):
    total: float
    count: float

    @property
    def value(self) -> float:
        return self.total / self.count

    def add(self, value: float) -> None:
        fade = 0.5 if self.count > _MEMORY else 1.0
        self.total = self.total * fade + value
        self.count = self.count * fade + 1


class Waits(Struct):
    """A wait that is still open counts as one that never ends, which errs towards spending less."""

    gaps: list[float]
    """The lengths of those that were resumed."""
    broken_gaps: list[float]
    opened: list[float]
    """By age."""
    resumed: list[float]
    """Ended by a request that could read the cache."""
    broken: list[float]
    """Ended by one whose prefix had changed."""

    def open(self, age: int) -> None:
        if sum(self.opened) > _MEMORY:
            for counts in (self.gaps, self.broken_gaps, self.opened, self.resumed, self.broken):
                counts[:] = [count / 2 for count in counts]
        self.opened[age_bucket(age)] += 1

    def close(self, age: int, seconds: float, is_resumed: bool) -> None:
        bucket = age_bucket(age)
        still_open = self.opened[bucket] - self.resumed[bucket] - self.broken[bucket]
        (self.resumed if is_resumed else self.broken)[bucket] += min(max(still_open, 0), 1)
        (self.gaps if is_resumed else self.broken_gaps)[gap_bucket(seconds)] += 1

    def reopen(self, age: int, seconds: float) -> None:
        """Takes back a `close` that resumed."""
        take_back(self.resumed, age_bucket(age))
        take_back(self.gaps, gap_bucket(seconds))

    def cancel(self, age: int) -> None:
        """Takes back an `open`."""
        take_back(self.opened, age_bucket(age))


class TrafficStats(Struct):
    waits: dict[Wait, Waits]
    growth: Mean
    """Prompt tokens added per request."""
    output: Mean
    floors: list[float]
    """User turns by the lowest tier that they allowed."""
    forks: Mean = field(default_factory=lambda: Mean(0.0, 5.0))
    compactions: Mean = field(default_factory=lambda: Mean(0.0, 5.0))
    """Both for each user turn."""


def prior(attended: bool) -> TrafficStats:
    """A fresh copy. Attended conversations have a person in them, and so have pauses."""
    priors = msgspec.json.decode(_prior_file(), type=dict[str, TrafficStats])
    return priors["attended" if attended else "unattended"]


@cache
def _prior_file() -> bytes:
    return files(__package__).joinpath("prior.json").read_bytes()
