"""The verdicts of shadow comparisons, as reports, the page and the metrics show them."""

from msgspec import Struct

from proxy.evaluation.studies import KEY_PREFIX, TRIAL_LIFETIME, Studies, Study
from proxy.evaluation.verdicts import Outcome, samples_needed
from proxy.storage.books import SqlBooks

MOST_SHOWN = 100
SINGLE_STEPS = "Agreement on single steps does not prove a long agent loop. A holdout measures it."

_MOST_TENANTS = 200


class TrialSummary(Struct, frozen=True):
    candidate: str
    verdict: Outcome
    reason: str
    is_promoted: bool
    samples: int
    samples_needed: int | None
    """In all, to settle it. None if no likely number would."""
    quality_difference: float
    """Its mean score, from 0 to 1, less the requested model's."""
    cost_ratio: float
    """Against the requested model."""
    saving_ratio: float
    """The share of the workload's spend, as it was served, that adopting it saves."""
    is_model_judged: bool

    @property
    def standing(self) -> str:
        return "promoted" if self.is_promoted else self.verdict


class StudySummary(Struct, frozen=True):
    workload: str
    requested_model: str
    key: str
    candidates: list[TrialSummary]


def read_studies(ledger: SqlBooks, now: float) -> list[StudySummary]:
    """Those with the most samples, of the tenants that were sampled last."""
    stored = ledger.states_under(KEY_PREFIX, _MOST_TENANTS)
    studies = [study for each in stored for study in Studies.decoded(each).studies]
    studies.sort(key=lambda study: -sum(each.tally.samples for each in study.trials.values()))
    summaries = (_summary(study, now) for study in studies[:MOST_SHOWN])
    return [summary for summary in summaries if summary.candidates]


def _summary(study: Study, now: float) -> StudySummary:
    trials = [
        TrialSummary(
            candidate=name,
            verdict=verdict.outcome,
            reason=verdict.reason,
            is_promoted=name == study.promoted,
            samples=trial.tally.samples,
            samples_needed=samples_needed(trial.tally, study.margin),
            quality_difference=trial.tally.difference,
            cost_ratio=trial.tally.cost_ratio,
            saving_ratio=trial.saving,
            is_model_judged="model-judged" in trial.tally.methods,
        )
        for name, trial in study.trials.items()
        if now - trial.sampled_at < TRIAL_LIFETIME
        for verdict in [trial.verdict(study.margin)]
    ]
    return StudySummary(study.workload, study.requested, study.key, trials)
