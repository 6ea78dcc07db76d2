"""Noticing that an adopted candidate has become worse or dearer than the requested model."""

import math

from msgspec import Struct

from proxy.evaluation.grading import Grade

_BET = 0.6
_ALARM = math.log(100)


class Drift(Struct, frozen=True, omit_defaults=True):
    """Two CUSUM statistics. Neither goes below zero, so a long good history hides no later fall.

    Feed it samples in order, from the time of adoption. Nodes may each keep their own, and act on
    the first alarm.
    """

    quality: float = 0.0
    cost: float = 0.0

    def after(
        self, grade: Grade, reference_usd: float, candidate_usd: float, margin: float
    ) -> "Drift":
        dearer = max(reference_usd, candidate_usd)
        saving = (reference_usd - candidate_usd) / dearer if dearer else 0.0
        is_graded = grade.method != "ungraded"
        quality = _step(self.quality, grade.difference, -margin) if is_graded else self.quality
        return Drift(quality, _step(self.cost, saving, 0.0))

    @property
    def alarm(self) -> str | None:
        """Why the candidate should be taken off, or None."""
        if self.quality >= _ALARM:
            return "its answers have become worse by more than the margin"
        return "it has become dearer" if self.cost >= _ALARM else None


def _step(level: float, value: float, least_mean: float) -> float:
    """The bet of `verdicts`, placed on a value from -1 to 1 having a mean under `least_mean`."""
    return max(0.0, level + math.log(1 - _BET + _BET * (1 - value) / (1 - least_mean)))
