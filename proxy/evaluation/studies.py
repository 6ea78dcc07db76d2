"""What shadow calls have shown of one tenant's workloads, and what follows from it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from proxy.evaluation.candidates import Candidate
from proxy.evaluation.drift import Drift
from proxy.evaluation.grading import Grade
from proxy.evaluation.tally import Tally
from proxy.evaluation.verdicts import Verdict, verdict_of
from proxy.ledger.period import DAY
from proxy.planning.context import Evidence
from routing_rules.workloads import NO_SYSTEM_PROMPT

KEY_PREFIX = b"studies:"
MAX_STUDIES = 100
"""For each tenant."""
TRIAL_LIFETIME = 30 * DAY
"""Without a new sample. A verdict then lapses, and the candidate is tried afresh."""

_VERSION = b"\x01"
_SAMPLES_IN_A_TURN = 300
"""After this many without a verdict, a candidate makes way for the next."""

Candidates = Sequence[tuple[Candidate, str]]
"""Each with its model's ID, weakest first."""


class Result(NamedTuple):
    """One graded sample. Each cost is as it would be in service."""

    candidate: Candidate
    model: str
    grade: Grade
    reference_usd: float
    candidate_usd: float
    served_usd: float


class Trial(Struct, omit_defaults=True):
    """One candidate's samples. Once it passes, later ones only watch for drift."""

    model: str
    sampled_at: float = 0.0
    tally: Tally = Tally()
    served_usd: float = 0.0
    """What the tally's requests cost as they were really served."""
    drift: Drift = Drift()

    def verdict(self, margin: float) -> Verdict:
        if alarm := self.drift.alarm:
            return Verdict("fails", f"it passed, but {alarm}")
        return verdict_of(self.tally, margin)

    @property
    def saving(self) -> float:
        """The share of the workload's spend that adopting it saves."""
        return 1 - self.tally.candidate_usd / self.served_usd if self.served_usd else 0.0


class Study(Struct, omit_defaults=True):
    """The trials for one workload and requested model."""

    workload: str
    requested: str
    key: str = ""
    """The name of the issued key, if the tenant has one."""
    margin: float = 0.0
    promoted: str = ""
    """With `margin`: as of the last sample, for display. Requests go by the rules in force."""
    trials: dict[str, Trial] = {}

    @property
    def needs_judge(self) -> bool:
        """Whether agreement has often failed to grade its answers."""
        tally = sum((trial.tally for trial in self.trials.values()), Tally())
        open_questions = tally.methods.get("model-judged", 0) + tally.ungraded
        return open_questions > 2 + tally.samples / 4

    def evidence(self, candidates: Candidates, margin: float, now: float) -> Evidence:
        if self.workload == NO_SYSTEM_PROMPT:
            return Evidence()  # It can be any mix of jobs.
        choice = self._choice(candidates, margin, now)
        failed = tuple(
            candidate.tier
            for candidate, trial in self._current(candidates, now)
            if not candidate.effort and trial.verdict(margin).outcome == "fails"
        )
        return Evidence(*choice, failed) if choice else Evidence(failed=failed)

    def to_sample(
        self, candidates: Candidates, margin: float, now: float, is_recheck: bool
    ) -> list[Candidate]:
        """In order of preference. It never depends on the request, which would bias the test."""
        choice = self._choice(candidates, margin, now)
        if choice and is_recheck:
            return [choice]
        samples = {candidate: 0 for candidate, _ in candidates}
        if choice:
            # Those after it are stronger, and so are taken to be dearer.
            samples = dict.fromkeys([*samples][: [*samples].index(choice)], 0)
        for candidate, trial in self._current(candidates, now):
            outcome, _, is_stuck = trial.verdict(margin)
            if outcome != "not enough data" or is_stuck:
                samples.pop(candidate, None)
            elif candidate in samples:
                samples[candidate] = trial.tally.samples
        return sorted(samples, key=lambda candidate: samples[candidate] // _SAMPLES_IN_A_TURN)

    def add(self, result: Result, margin: float, now: float) -> None:
        trial = self.trials.get(result.candidate.name)
        if trial is None or not _is_current(trial, result.model, now):
            trial = self.trials[result.candidate.name] = Trial(result.model)
        outcome, costs = trial.verdict(margin).outcome, (result.reference_usd, result.candidate_usd)
        if outcome == "passes":
            trial.drift = trial.drift.after(result.grade, *costs, margin)
        elif outcome == "not enough data":
            trial.tally += Tally.of(result.grade, *costs)
            trial.served_usd += result.served_usd
        trial.sampled_at, self.margin = now, margin

    def _current(self, candidates: Candidates, now: float) -> Iterator[tuple[Candidate, Trial]]:
        for candidate, model in candidates:
            if (trial := self.trials.get(candidate.name)) and _is_current(trial, model, now):
                yield candidate, trial

    def _choice(self, candidates: Candidates, margin: float, now: float) -> Candidate | None:
        """The cheapest that passes."""
        passing = {
            candidate: trial.tally.cost_ratio
            for candidate, trial in self._current(candidates, now)
            if trial.verdict(margin).outcome == "passes"
        }
        return min(passing, key=passing.__getitem__, default=None)


class Studies(Struct):
    """One tenant's studies. They hold no text but the names of workloads."""

    studies: list[Study] = []

    @classmethod
    def decoded(cls, stored: bytes | None) -> "Studies":
        if stored is None or not stored.startswith(_VERSION):
            return cls()
        try:
            return msgspec.msgpack.decode(stored[1:], type=cls)
        except msgspec.DecodeError:
            return cls()

    def encoded(self) -> bytes:
        return _VERSION + msgspec.msgpack.encode(self)

    def find(self, workload: str, requested: str) -> Study | None:
        return next(
            (s for s in self.studies if s.workload == workload and s.requested == requested), None
        )

    def open(self, workload: str, requested: str, now: float) -> Study:
        """A new one replaces the one with the fewest samples, so one-offs replace each other."""
        if study := self.find(workload, requested):
            return study
        if len(self.studies) >= MAX_STUDIES:
            self.studies.remove(min(self.studies, key=lambda each: _samples(each, now)))
        self.studies.append(study := Study(workload, requested))
        return study


def _is_current(trial: Trial, model: str, now: float) -> bool:
    return trial.model == model and now - trial.sampled_at < TRIAL_LIFETIME


def _samples(study: Study, now: float) -> int:
    trials = study.trials.values()
    return sum(each.tally.samples for each in trials if _is_current(each, each.model, now))
