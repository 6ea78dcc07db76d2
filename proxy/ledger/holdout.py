"""Comparing held-out sessions with treated ones. docs/savings.md explains the method."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

from msgspec import Struct

MIN_SESSIONS = 20
"""The sessions that must add to a measure, in each arm."""
MAX_SESSIONS = 10_000
"""The latest of each arm are compared."""
CONFIDENCE = 0.95
"""The chance that the intervals of all three measures hold at once."""
MATERIAL_CHANGE = 0.2
"""An interval that allows both no change and this much says nothing yet."""

Conclusion = Literal[
    "higher", "lower", "no_clear_change", "rests_on_one_session", "not_enough_data"
]

_FRACTIONS = {
    "usd_per_conversation": ("usd", "conversations"),
    "requests_per_user_turn": ("requests", "user_turns"),
    "tool_error_rate": ("tool_errors", "tool_calls"),
}
_Z = NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / 2 / len(_FRACTIONS))
_MIN_CONTRIBUTORS = 5


class Session(NamedTuple):
    """The totals of one unit of assignment: a client's session, or else a conversation."""

    usd: float = 0.0
    conversations: int = 0
    requests: int = 0
    user_turns: int = 0
    tool_calls: int = 0
    tool_errors: int = 0


class Measure(Struct, frozen=True):
    """One ratio in both arms. A `change` of 0.2 means that the treated arm is a fifth higher."""

    holdout: float | None
    treated: float | None
    verdict: Conclusion = "not_enough_data"
    change: float | None = None
    interval: tuple[float, float] | None = None
    leave_one_out: tuple[float, float] | None = None
    """The least and the greatest change with any one session left out."""


class Comparison(Struct, frozen=True):
    holdout_sessions: int
    treated_sessions: int
    measures: dict[str, Measure]
    confidence: float = CONFIDENCE

    @classmethod
    def of(cls, holdout: Sequence[Session], treated: Sequence[Session]) -> Self:
        measures = {
            name: _measure(_Arm.of(holdout, *fields), _Arm.of(treated, *fields))
            for name, fields in _FRACTIONS.items()
        }
        return cls(len(holdout), len(treated), measures)


class _Arm:
    """A ratio of two sums over sessions, and its jackknife on the log scale."""

    def __init__(self, pairs: list[tuple[float, float]], spare: int = 0) -> None:
        self.pairs = pairs
        parts, wholes = zip(*pairs, strict=True) if pairs else ((), ())
        part, whole = math.fsum(parts), math.fsum(wholes)
        self.ratio = part / whole if whole else None
        self.is_enough = (
            len(wholes) - wholes.count(0) >= MIN_SESSIONS - spare
            and len(parts) - parts.count(0) >= _MIN_CONTRIBUTORS - spare
        )
        self.log_ratio = self.spread = 0.0
        self.left_out: list[float] = []
        if self.is_enough:
            self.log_ratio = math.log(part / whole)
            self.left_out = [math.log(max(part - p, 1e-12) / (whole - w)) for p, w in pairs]
            mean = sum(self.left_out) / len(pairs)
            squares = sum([(each - mean) ** 2 for each in self.left_out])
            self.spread = squares * (len(pairs) - 1)
            """One session's variance: divided by their number, it is that of `log_ratio`."""

    @classmethod
    def of(cls, sessions: Sequence[Session], part: str, whole: str) -> Self:
        top, bottom = Session._fields.index(part), Session._fields.index(whole)
        return cls([(each[top], each[bottom]) for each in sessions if each[top] or each[bottom]])

    def without_most(self, direction: float) -> "_Arm":
        """The arm without the session that pulls its ratio furthest in this direction."""
        index = self.left_out.index(min(self.left_out) if direction > 0 else max(self.left_out))
        return _Arm(self.pairs[:index] + self.pairs[index + 1 :], spare=1)


def _measure(holdout: _Arm, treated: _Arm) -> Measure:
    if not (holdout.is_enough and treated.is_enough):
        return Measure(holdout.ratio, treated.ratio)
    shift = treated.log_ratio - holdout.log_ratio
    margin = _margin(holdout, treated)
    low, high = math.expm1(shift - margin), math.expm1(min(shift + margin, 700))
    shifts = [pick(treated.left_out) - holdout.log_ratio for pick in (min, max)]
    shifts += [treated.log_ratio - pick(holdout.left_out) for pick in (min, max)]
    verdict: Conclusion
    if low <= 0 <= high:
        verdict = "no_clear_change" if max(-low, high) < MATERIAL_CHANGE else "not_enough_data"
    elif _holds(holdout.without_most(-shift), treated, shift) and _holds(
        holdout, treated.without_most(shift), shift
    ):
        verdict = "higher" if shift > 0 else "lower"
    else:
        verdict = "rests_on_one_session"
    extremes = math.expm1(min(shifts)), math.expm1(max(shifts))
    return Measure(holdout.ratio, treated.ratio, verdict, math.expm1(shift), (low, high), extremes)


def _holds(holdout: _Arm, treated: _Arm, shift: float) -> bool:
    left = treated.log_ratio - holdout.log_ratio
    return left * shift > 0 and abs(left) > _margin(holdout, treated)


def _margin(*arms: _Arm) -> float:
    # A small arm has seldom met its rare, huge sessions, so its own spread is too narrow.
    pooled = sum(a.spread * len(a.pairs) for a in arms) / sum(len(a.pairs) for a in arms)
    variance = sum(max(arm.spread, pooled) / len(arm.pairs) for arm in arms)
    return _student(min(len(arm.pairs) for arm in arms) - 1) * math.sqrt(variance)


def _student(freedom: int) -> float:
    """Fisher's expansion of the t quantile, good to three digits from 18 degrees of freedom."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return _Z + first / freedom + second / freedom**2
