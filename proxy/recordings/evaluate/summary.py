"""What an evaluation found. `--json` prints it, so its fields are only ever added to."""

from msgspec import Struct

from proxy.evaluation.verdicts import Outcome, interval, samples_needed
from proxy.recordings.evaluate.comparison import Comparison, Trial

SINGLE_STEPS = (
    "Each request was compared on its own. Agreement on single steps does not prove that a long"
    " agent loop ends as well: set `holdout` in the rules to measure that."
)


class CandidateResult(Struct, frozen=True):
    """Figures are None until there is a sample."""

    name: str
    tier: str
    effort: str | None
    model: str
    verdict: Outcome
    reason: str
    samples: int
    samples_needed: int | None
    """In all, to settle it. None if no number is likely to."""
    graded_by: dict[str, int]
    ungraded: int
    not_accepted: dict[str, int]
    """Requests that it would not get in service, by reason."""
    quality: float | None
    requested_quality: float | None
    """The requested model's, on the same samples."""
    difference_low: float
    difference_high: float
    usd_per_request: float | None
    requested_usd_per_request: float | None
    cost_ratio: float | None


class WorkloadResult(Struct, frozen=True):
    workload: str
    requested_model: str
    requests: int
    choice: str
    """The name of the cheapest candidate that passes, or `requested`."""
    model: str
    candidates: list[CandidateResult]

    @property
    def chosen(self) -> CandidateResult | None:
        return next((each for each in self.candidates if each.name == self.choice), None)


class Summary(Struct, frozen=True, kw_only=True):
    version: int = 1
    margin: float
    max_usd: float
    spent_usd: float
    """With that of the runs that this one resumed."""
    reached_max_usd: bool
    workloads: list[WorkloadResult]
    left_out: dict[str, int]
    errors: dict[str, int]
    note: str = SINGLE_STEPS


def result_of(comparison: Comparison) -> WorkloadResult:
    workload, choice = comparison.workload, comparison.choice
    return WorkloadResult(
        workload.id,
        workload.model_name,
        workload.requests,
        choice.candidate.name if choice else "requested",
        (choice.model if choice else workload.requested).id,
        [_candidate(trial) for trial in comparison.trials],
    )


def _candidate(trial: Trial) -> CandidateResult:
    tally, verdict = trial.tally, trial.verdict
    reason, needed = trial.dropped_because or verdict.reason, samples_needed(tally, trial.margin)
    if trial.unfit and not tally.samples:
        reason, needed = f"it would get no request: {trial.unfit.most_common(1)[0][0]}", None
    elif trial.dropped_because and not tally.samples:
        needed = None
    low, high = interval(tally)
    return CandidateResult(
        name=trial.candidate.name,
        tier=trial.candidate.tier,
        effort=trial.candidate.effort,
        model=trial.model.id,
        verdict=verdict.outcome,
        reason=reason,
        samples=tally.samples,
        samples_needed=needed,
        graded_by=tally.methods,
        ungraded=tally.ungraded,
        not_accepted=dict(trial.unfit),
        quality=tally.candidate_quality if tally.graded else None,
        requested_quality=tally.reference_quality if tally.graded else None,
        difference_low=low,
        difference_high=high,
        usd_per_request=tally.candidate_usd / tally.samples if tally.samples else None,
        requested_usd_per_request=tally.reference_usd / tally.samples if tally.samples else None,
        cost_ratio=tally.cost_ratio if tally.samples else None,
    )
