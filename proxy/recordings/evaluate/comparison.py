"""One workload's comparison: samples are graded in order, until the cheapest candidate is clear."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.evaluation.answers import UNAVAILABLE, Answer
from proxy.evaluation.candidates import Candidate, Unfit, candidates_for, request_for
from proxy.evaluation.costs import usd_in_service
from proxy.evaluation.grading import Grade, grade
from proxy.evaluation.judge import MAX_TOKENS
from proxy.evaluation.tally import Tally
from proxy.evaluation.verdicts import Verdict, verdict_of
from proxy.prompt.blocks import THINKING
from proxy.prompt.reader import PromptReader
from proxy.prompt.variant import Variant
from proxy.recordings.evaluate import EvaluationError
from proxy.recordings.evaluate.caller import Call, Caller, Stopped
from proxy.recordings.evaluate.command_grader import CommandGrader
from proxy.recordings.evaluate.workloads import Sample, Workload
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet


class Settings(NamedTuple):
    rules: RuleSet
    margin: float
    concurrency: int = 4
    candidates: Sequence[Candidate] = ()
    """If empty, each workload gets those that lie below its model."""
    judge: Model | None = None
    """If None, each workload's requested model."""
    may_judge: bool = True
    command: CommandGrader | None = None


@dataclass
class Trial:
    """One candidate on one workload."""

    candidate: Candidate
    model: Model
    margin: float
    tally: Tally = field(default_factory=Tally)
    unfit: Counter[str] = field(default_factory=Counter)
    """The samples that it would not get in service, by reason."""
    dropped_because: str = ""
    """Why it was not tried further, though it had no verdict."""

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.tally, self.margin)

    @property
    def is_open(self) -> bool:
        outcome, _, is_stuck = self.verdict
        return outcome == "not enough data" and not (is_stuck or self.dropped_because)


_Result = Tally | Unfit | None
"""What one sample showed of one candidate. None is no evidence."""


class Comparison:
    def __init__(self, workload: Workload, settings: Settings, reader: PromptReader) -> None:
        self.workload, self._settings, self._reader = workload, settings, reader
        rules, requested = settings.rules, workload.requested
        dropped_because = "" if workload.samples else "no request can be sent"
        self.trials = [
            Trial(candidate, model, settings.margin, dropped_because=dropped_because)
            for candidate in dict.fromkeys(settings.candidates or candidates_for(requested))
            if (model := candidate.model(requested, rules.rules, rules.catalogue))
        ]
        self.is_cut_short = False
        """The money ran out, or the user interrupted, while samples remained."""

    @property
    def choice(self) -> Trial | None:
        """The cheapest candidate that passes."""
        passing = [trial for trial in self.trials if trial.verdict.outcome == "passes"]
        return min(passing, key=lambda trial: trial.tally.cost_ratio, default=None)

    async def run(self, caller: Caller) -> None:
        samples, step = self.workload.samples, self._settings.concurrency
        for start in range(0, len(samples), step):
            is_down = caller.is_down(self.workload.requested)
            for trial in self.trials:
                if trial.is_open and (is_down or caller.is_down(trial.model)):
                    trial.dropped_because = "calls kept failing"
            if not (trials := [trial for trial in self.trials if trial.is_open]):
                return
            batch = (self._results(each, trials, caller) for each in samples[start : start + step])
            # Taking results as they arrive would favour the samples that have short answers.
            for results in await asyncio.gather(*batch):
                if results is None:
                    self.is_cut_short = any(trial.is_open for trial in trials)
                    return
                self._add(trials, results)

    def _add(self, trials: list[Trial], results: list[_Result]) -> None:
        for trial, result in zip(trials, results, strict=True):
            if isinstance(result, Unfit):
                trial.unfit[str(result)] += 1
            elif result and trial.is_open:
                trial.tally += result
        if choice := self.choice:
            for trial in self.trials:
                is_dearer = trial.tally.cost_ratio >= choice.tally.cost_ratio
                if is_dearer and trial.tally.samples and trial.is_open:
                    trial.dropped_because = "a cheaper candidate passed first"

    async def _results(
        self, sample: Sample, trials: list[Trial], caller: Caller
    ) -> list[_Result] | None:
        """None if a call that the sample needs could not be made."""
        grader = _SampleGrader(sample, self.workload, self._settings, self._reader, caller)
        try:
            return [await grader.result(trial) for trial in trials]
        except Stopped:
            return None
        except EvaluationError as error:
            caller.stop_for(error)
            return None


class _SampleGrader:
    """The calls for one sample. Its candidates share the requested model's answers."""

    def __init__(
        self,
        sample: Sample,
        workload: Workload,
        settings: Settings,
        reader: PromptReader,
        caller: Caller,
    ) -> None:
        self._sample, self._settings, self._caller = sample, settings, caller
        self._requested, entry = workload.requested, sample.entry
        self._prompt = prompt = reader.read(entry.body(), "")
        self._shares = workload.cache_shares(sample, prompt)
        self._judge = (settings.judge or self._requested) if settings.may_judge else None
        listed = (beta.strip() for beta in entry.headers.get("anthropic-beta", "").split(","))
        # The captured client may have logged in, but these calls use a key.
        self._betas = frozenset(beta for beta in listed if beta and not beta.startswith("oauth-"))
        self._request = Variant.of(prompt, settings.rules.rules.baseline_model(prompt.model))
        # Captured thinking is signed over the gateway's edits, which this request lacks.
        if entry.served is not None and any(block.kind in THINKING for block in prompt.blocks):
            self._request = self._request.accepted_by(self._requested, drop_block=True)
        self._reference: Answer | None = None
        self._is_reference_good: bool | None = None

    async def result(self, trial: Trial) -> _Result:
        try:
            request = request_for(
                *(trial.candidate, trial.model, self._request, self._requested),
                *(self._betas, self._sample.tokens),
            )
        except Unfit as reason:
            return reason
        reference = self._reference or await self._ask(self._request, self._requested)
        self._reference = reference
        is_rejected = reference.status == "failed" and not reference.usage
        if is_rejected or reference.status == "unavailable":
            return None
        answer = await self._ask(request, trial.model)
        found = await self._grade(reference, answer)
        catalogue = self._settings.rules.catalogue
        return found and Tally.of(
            found,
            usd_in_service(reference, self._requested, self._shares, catalogue),
            usd_in_service(answer, trial.model, self._shares, catalogue),
        )

    async def second_answer(self) -> Answer:
        return await self._ask(self._request, self._requested, "again")

    async def ask_judge(self, body: bytes) -> Answer:
        if self._judge is None:
            return UNAVAILABLE
        call = Call(self._sample.key, self._judge, body, MAX_TOKENS, {}, is_judge=True)
        return await self._caller.ask(call)

    async def _grade(self, reference: Answer, answer: Answer) -> Grade | None:
        command, expected = self._settings.command, self._sample.entry.expected
        if command is None or answer.status == "unavailable":
            return await grade(self._prompt, reference, answer, self, self._judge, expected)
        body = self._prompt.body
        if self._is_reference_good is None:
            self._is_reference_good = await command.is_good(body, expected, reference)
        is_good = await command.is_good(body, expected, answer)
        return Grade("command", self._is_reference_good, is_good)

    async def _ask(self, request: Variant, model: Model, occasion: str = "") -> Answer:
        sample = self._sample
        given = {
            "anthropic-version": sample.entry.headers.get("anthropic-version", ""),
            "anthropic-beta": ",".join(sorted(self._betas.union(request.betas))),
        }
        headers = {name: value for name, value in given.items() if value}
        call = Call(sample.key + occasion, model, request.body(), sample.max_tokens, headers)
        return await self._caller.ask(call)
