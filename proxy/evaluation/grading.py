"""Grading a candidate's answer and the requested model's, for one request."""

from typing import Literal, NamedTuple, Protocol

from proxy.evaluation.answers import Answer
from proxy.evaluation.judge import judge_requests, preferences
from proxy.evaluation.matching import agree, is_prose, matches
from proxy.prompt.prompt import Prompt
from routing_rules.catalogue import Model

Method = Literal["expected", "command", "agreement", "model-judged", "ungraded"]


class Grade(NamedTuple):
    """The two scores, each 0, 0.5 or 1."""

    method: Method
    reference: float = 0.0
    candidate: float = 0.0

    @property
    def difference(self) -> float:
        return self.candidate - self.reference


UNGRADED = Grade("ungraded")
"""Both models answered, and nothing could tell which did better."""
UNSETTLED = Grade("ungraded", 1, 0)
"""The answers differ, and the call that would have settled it could not be made."""


class Calls(Protocol):
    """The further calls that grading may need. One that cannot be made gives `UNAVAILABLE`."""

    async def second_answer(self) -> Answer:
        """The requested model's answer when it is sent the same request again."""

    async def ask_judge(self, body: bytes) -> Answer: ...


async def grade(
    prompt: Prompt,
    reference: Answer,
    candidate: Answer,
    calls: Calls,
    judge: Model | None,
    expected: str | None = None,
) -> Grade | None:
    """Grades by the surest means that applies. None if an infrastructure error leaves no evidence.

    `reference` is the requested model's answer. With no `judge`, prose has to agree word for word.
    """
    if "unavailable" in (reference.status, candidate.status):
        return None

    async def judged() -> Grade | None:
        if judge is None:
            return None
        first, second = judge_requests(prompt, reference, candidate, judge, expected)
        return by_judge(await calls.ask_judge(first), await calls.ask_judge(second))

    if expected is not None:
        found = Grade("expected", matches(reference, expected), matches(candidate, expected))
        may_be_reworded = is_prose(expected) and not (found.reference or found.candidate)
        if not may_be_reworded:
            return found
    if not reference.is_complete:
        return UNGRADED
    if not candidate.is_complete:
        return Grade("agreement", 1, 0)
    if agree(reference, candidate):
        return Grade("agreement", 1, 1)
    is_free_text = expected is not None or (not reference.calls and is_prose(reference.text))
    if is_free_text and (verdict := await judged()):
        return verdict
    again = await calls.second_answer()
    if verdict := by_agreement(reference, candidate, again):
        return verdict
    if not is_free_text and (verdict := await judged()):
        return verdict
    # Samples that agreed have been counted, so one that did not must not vanish on an error.
    return UNSETTLED if again.status == "unavailable" else UNGRADED


def by_agreement(reference: Answer, candidate: Answer, again: Answer) -> Grade | None:
    """Scores two answers that differ against a second answer of the requested model's own.

    So a candidate that varies just as that model does has a mean difference of zero. None if the
    second answer is like neither.
    """
    found = Grade("agreement", agree(reference, again), agree(candidate, again))
    return found if found.difference else None


def by_judge(first: Answer, second: Answer) -> Grade | None:
    """Each order that an answer loses takes half of its score. None without both verdicts."""
    votes = preferences(first, second)
    if votes is None:
        return None
    if votes[0] * votes[1] < 0:
        return UNGRADED  # The judge went by position.
    return Grade("model-judged", 1 - votes.count(1) / 2, 1 - votes.count(-1) / 2)
