"""The sums that a comparison keeps for one candidate on one workload. They hold no text."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import astuple, replace

from proxy.evaluation.grading import UNSETTLED, Grade

DIFFERENCES = (-1.0, -0.5, 0.0, 0.5, 1.0)
"""What the candidate's score, less the requested model's, can be."""


class Tally(Struct, frozen=True, omit_defaults=True):
    """Every field is a sum, so tallies from any number of nodes can be added in any order.

    None depends on the margin, which can therefore be changed without starting again.
    """

    worse: int = 0
    half_worse: int = 0
    same: int = 0
    half_better: int = 0
    better: int = 0
    ungraded: int = 0
    unsettled: int = 0
    """Those of `ungraded` whose answers differed, and that an error or a limit left at that."""
    reference_score: float = 0.0
    reference_usd: float = 0.0
    candidate_usd: float = 0.0
    reference_usd_squared: float = 0.0
    candidate_usd_squared: float = 0.0
    usd_products: float = 0.0
    methods: dict[str, int] = {}
    """How many samples were graded in each way."""

    @classmethod
    def of(cls, grade: Grade, reference_usd: float, candidate_usd: float) -> "Tally":
        """One sample."""
        is_graded = grade.method != "ungraded"
        worse, half_worse, same, half_better, better = (
            int(is_graded and grade.difference == each) for each in DIFFERENCES
        )
        return cls(
            *(worse, half_worse, same, half_better, better),
            ungraded=int(not is_graded),
            unsettled=int(grade == UNSETTLED),
            reference_score=float(grade.reference) if is_graded else 0.0,
            reference_usd=reference_usd,
            candidate_usd=candidate_usd,
            reference_usd_squared=reference_usd**2,
            candidate_usd_squared=candidate_usd**2,
            usd_products=reference_usd * candidate_usd,
            methods={grade.method: 1} if is_graded else {},
        )

    def __add__(self, other: "Tally") -> "Tally":
        sums = [a + b for a, b in zip(astuple(self)[:-1], astuple(other)[:-1], strict=True)]
        return replace(Tally(*sums), methods=dict(Counter(self.methods) + Counter(other.methods)))

    @property
    def counts(self) -> tuple[int, ...]:
        """In the order of `DIFFERENCES`."""
        return self.worse, self.half_worse, self.same, self.half_better, self.better

    @property
    def worst_counts(self) -> tuple[int, ...]:
        """As `counts`, if the candidate had lost every unsettled sample."""
        return self.worse + self.unsettled, *self.counts[1:]

    @property
    def graded(self) -> int:
        return sum(self.counts)

    @property
    def samples(self) -> int:
        return self.graded + self.ungraded

    @property
    def difference(self) -> float:
        """The candidate's mean score, less the requested model's."""
        total = sum(n * each for n, each in zip(self.counts, DIFFERENCES, strict=True))
        return total / max(self.graded, 1)

    @property
    def reference_quality(self) -> float:
        return self.reference_score / max(self.graded, 1)

    @property
    def candidate_quality(self) -> float:
        return self.reference_quality + self.difference

    @property
    def cost_ratio(self) -> float:
        """The candidate's cost as a share of the requested model's."""
        return self.candidate_usd / self.reference_usd if self.reference_usd else 1.0
