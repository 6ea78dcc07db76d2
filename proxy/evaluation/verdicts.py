"""The sequential test that says whether a candidate is as good, within a margin, and cheaper.

Quality is tested by betting. If the true mean difference is at most `m`, then for any fixed `bet`
the product of `1 - bet + bet * (difference + 1) / (m + 1)` over the samples is a non-negative
supermartingale, and so is its average over several bets. By Ville's inequality that average ever
reaches 20 with a chance of at most 5%, so the test may be looked at after every sample.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal, NamedTuple

from proxy.evaluation.tally import DIFFERENCES, Tally

DEFAULT_MARGIN = 0.05
ERROR_RATE = 0.05
LEAST_SAVING = 0.05
"""The share of the cost that a candidate must save to count as cheaper."""
MOST_SAMPLES = 100_000

_BETS = (0.05, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 0.95)
"""Large bets settle it quickly when answers nearly always agree, and small ones when they vary."""
_FEWEST_SAMPLES = 20
"""Before this many, the spread of costs and the share of ungraded answers are not trusted."""
_MOST_UNGRADED = 0.25
_LEAST_REFERENCE_QUALITY = 0.2
_BISECTIONS = 14

Outcome = Literal["passes", "fails", "not enough data"]


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str
    is_stuck: bool = False
    """More samples are unlikely to help, because the answers are not being graded usefully."""


def verdict_of(tally: Tally, margin: float = DEFAULT_MARGIN) -> Verdict:
    return _verdict(tally, margin, 1.0)


def samples_needed(tally: Tally, margin: float = DEFAULT_MARGIN) -> int | None:
    """How many samples in all would settle it, if the rest are like those so far.

    None if `MOST_SAMPLES` would not. With none so far, it assumes that the answers will agree.
    """
    if verdict_of(tally, margin).outcome != "not enough data":
        return tally.samples
    like = tally if tally.samples else Tally(same=1, reference_score=1, reference_usd=1)

    def is_settled(samples: int) -> bool:
        return _verdict(like, margin, samples / like.samples).outcome != "not enough data"

    needed = bisect_left(range(MOST_SAMPLES), True, lo=tally.samples + 1, key=is_settled)
    return needed if needed < MOST_SAMPLES else None


def interval(tally: Tally) -> tuple[float, float]:
    """Bounds on the mean difference. Each is ever wrong with a chance of at most `ERROR_RATE`."""
    return _lower_bound(tally.worst_counts), -_lower_bound(tally.counts[::-1])


def _verdict(tally: Tally, margin: float, scale: float) -> Verdict:
    """The verdict if there were `scale` times as many samples of each kind."""
    if _is_above([count * scale for count in reversed(tally.counts)], margin):
        return Verdict("fails", "its answers are worse by more than the margin")
    if tally.samples * scale < _FEWEST_SAMPLES:
        return Verdict("not enough data", "there are too few samples")
    saving, radius = _saving(tally, scale)
    if saving + radius <= 0:
        return Verdict("fails", "it is not cheaper")
    if doubt := _doubt_about_grading(tally):
        is_stuck = tally.samples * scale >= 3 * _FEWEST_SAMPLES
        return Verdict("not enough data", doubt, is_stuck)
    if not _is_above([count * scale for count in tally.worst_counts], -margin):
        return Verdict("not enough data", "it may be worse by more than the margin")
    if saving - radius <= 0:
        return Verdict("not enough data", "it may not be cheaper")
    return Verdict("passes", "it is within the margin, and cheaper")


def _doubt_about_grading(tally: Tally) -> str | None:
    """A grader that cannot tell good from bad would find every candidate equal."""
    if tally.ungraded > _MOST_UNGRADED * tally.samples:
        return "too many answers could not be graded"
    if tally.reference_quality < _LEAST_REFERENCE_QUALITY:
        return "the requested model's own answers are rarely graded as good"
    return None


def _is_above(counts: Sequence[float], mean: float) -> bool:
    """Whether the samples rule out a true mean of `mean` or less."""
    seen = [(n, (each + 1) / (mean + 1)) for n, each in zip(counts, DIFFERENCES, strict=True) if n]
    logs = [sum(n * math.log(1 - bet + bet * ratio) for n, ratio in seen) for bet in _BETS]
    threshold = len(_BETS) / ERROR_RATE
    return max(logs) >= math.log(threshold) or sum(map(math.exp, logs)) >= threshold


def _lower_bound(counts: Sequence[float]) -> float:
    low, high = -1.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if _is_above(counts, middle) else (low, middle)
    return low


def _saving(tally: Tally, scale: float) -> tuple[float, float]:
    """The mean saving beyond `LEAST_SAVING`, and how far off that may be.

    Costs have no bound to bet within, so this is Robbins's normal-mixture boundary with the
    observed variance. It too allows for repeated looks, but only approximately.
    """
    kept, n = 1 - LEAST_SAVING, tally.samples * scale
    mean = (kept * tally.reference_usd - tally.candidate_usd) / tally.samples
    squares = kept**2 * tally.reference_usd_squared + tally.candidate_usd_squared
    variance = max((squares - 2 * kept * tally.usd_products) / tally.samples - mean**2, 0.0)
    spread = n + _FEWEST_SAMPLES
    width = math.sqrt(spread * math.log(spread / _FEWEST_SAMPLES / ERROR_RATE**2))
    return mean, math.sqrt(variance) * width / n
