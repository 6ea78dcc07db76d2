"""Classifies a prompt: as coding work in a coding agent, and otherwise by the task it states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from routing_rules.classifier.coding import CAUTIOUS, Judgement, certain, follow, own_task
from routing_rules.classifier.guards import guard_for, has_high_stakes
from routing_rules.classifier.heuristics import (
    is_agreement,
    is_bare_reply,
    is_complaint,
    plain_class,
)
from routing_rules.classifier.reading import read
from routing_rules.classifier.sections import request_in
from routing_rules.classifier.setting import Setting, is_coding_agent
from routing_rules.classifier.supplied import supplied_work
from routing_rules.classifier.weights import Weights, shipped_weights
from routing_rules.vocabulary import TaskClass

_MAX_EARLIER_PROMPTS = 20
_PLAIN_ANYWHERE: tuple[TaskClass, ...] = ("code", "bugfix", "chore")
"""Outside a coding agent these count too, if they are asked for in a short, plain sentence."""


@dataclass(frozen=True, slots=True)
class Classification:
    task_class: TaskClass
    probabilities: Mapping[TaskClass, float]
    reason: str
    """Never quotes the prompt, so it may be stored."""
    inherited: bool
    """The class is that of an earlier prompt."""
    complaint: bool
    """The person says that the last attempt did not work."""
    is_reply: bool = False
    """The prompt is only an approval or a choice, with no task of its own."""


def classify(
    prompt: str,
    previous: Iterable[str] = (),
    model: Weights | None = None,
    setting: Setting | None = None,
) -> Classification:
    """Classify typed text. `previous` is newest first, and is read only as far as is needed.

    With no `setting`, the prompt is taken to be a coding agent's.
    """
    earlier = islice(previous, _MAX_EARLIER_PROMPTS)
    if setting is None or is_coding_agent(setting):
        return _in_coding(prompt, earlier, model or shipped_weights())
    return _outside_coding(prompt, earlier, setting)


def _in_coding(prompt: str, previous: Iterable[str], weights: Weights) -> Classification:
    reading = read(request_in(prompt))
    complaint = is_complaint(reading)
    if own := own_task(reading, weights):
        return _classification(own, complaint=complaint)
    tasks = (own_task(read(request_in(text)), weights) for text in previous)
    if earlier := next(filter(None, tasks), None):
        judgement, inherited = follow(reading, earlier)
    else:
        judgement, inherited = certain(CAUTIOUS, "a reply with no earlier task to follow"), False
    return _classification(
        judgement, inherited=inherited, complaint=complaint, is_reply=is_agreement(reading)
    )


def _outside_coding(prompt: str, previous: Iterable[str], setting: Setting) -> Classification:
    earlier = list(previous)
    if work := supplied_work(prompt, earlier, setting):
        return _classification(certain(*work))
    reading = read(prompt)
    is_bare = is_bare_reply(reading)
    is_reply = is_bare and is_agreement(reading)
    if is_reply:
        for age, text in enumerate(earlier):
            if not is_bare_reply(read(text)):
                task_class = _outside_coding(text, earlier[age + 1 :], setting).task_class
                kept = certain(task_class, "a reply that keeps the earlier prompt's class")
                return _classification(kept, inherited=True, is_reply=True)
    if has_high_stakes(reading):
        judgement = certain("high_stakes", "a question on which health, law or money may turn")
    elif (plain := plain_class(reading)) in _PLAIN_ANYWHERE and (
        plain != "chore" or not guard_for(reading)
    ):
        judgement = certain(plain, f"plainly worded as {plain}")
    else:
        judgement = certain("question", "not a coding agent, and not plainly work on supplied text")
    return _classification(judgement, complaint=is_complaint(reading), is_reply=is_reply)


def _classification(
    judgement: Judgement,
    *,
    inherited: bool = False,
    complaint: bool = False,
    is_reply: bool = False,
) -> Classification:
    probabilities, reason = judgement
    return Classification(
        judgement.likeliest, probabilities, reason, inherited, complaint, is_reply
    )
