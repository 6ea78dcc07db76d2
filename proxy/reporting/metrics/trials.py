"""The verdicts of shadow comparisons as Prometheus series."""

from collections.abc import Sequence

from proxy.reporting.metrics.series import MAX_LABEL_LENGTH, Registry
from proxy.reporting.trials import StudySummary
from routing_rules.errors import printable

_LABELS = ("workload", "requested_model", "candidate", "verdict")


class TrialMetrics:
    def __init__(self, registry: Registry) -> None:
        self._samples = registry.gauge("shadow_samples", "Samples behind a verdict.", *_LABELS)
        self._saving = registry.gauge(
            "shadow_saving_ratio", "The share of a workload's spend that adopting saves.", *_LABELS
        )

    def show(self, studies: Sequence[StudySummary]) -> None:
        """Of the tenants that share a workload, the first in `studies` is shown."""
        self._samples.clear()
        self._saving.clear()
        by_labels = {
            (printable(study.workload[:MAX_LABEL_LENGTH]), study.requested_model): study
            for study in reversed(studies)
        }
        for names, study in by_labels.items():
            for trial in study.candidates:
                labels = (*names, trial.candidate, trial.standing)
                self._samples.labels(*labels).set(trial.samples)
                self._saving.labels(*labels).set(trial.saving_ratio)
