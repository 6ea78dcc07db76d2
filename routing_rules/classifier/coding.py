"""Judges a coding agent's prompt: by word rules, then by the model, and always within guards."""

from typing import NamedTuple

from routing_rules.classifier.guards import guard_for
from routing_rules.classifier.heuristics import (
    asks_for_work,
    has_hard_part,
    is_bare_reply,
    plain_class,
)
from routing_rules.classifier.reading import ParsedPrompt
from routing_rules.classifier.weights import Weights
from routing_rules.vocabulary import TASK_CLASSES, TaskClass

CAUTIOUS: TaskClass = "code"
_FOLLOW_UP_CONFIDENCE = 0.6
_EASY: tuple[TaskClass, ...] = ("lookup", "format", "summarize", "chore", "label")
_EASY_IN_DOUBT = 0.3
_SURE = 0.8


class Judgement(NamedTuple):
    probabilities: dict[TaskClass, float]
    reason: str

    @property
    def likeliest(self) -> TaskClass:
        return max(TASK_CLASSES, key=self.probabilities.__getitem__)


def certain(task_class: TaskClass, reason: str) -> Judgement:
    return Judgement({name: float(name == task_class) for name in TASK_CLASSES}, reason)


def own_task(reading: ParsedPrompt, weights: Weights) -> Judgement | None:
    """What the prompt itself asks for, or None if it only follows an earlier one."""
    if is_bare_reply(reading):
        return None
    guard = guard_for(reading)
    if guard and guard.task_class:
        return certain(guard.task_class, guard.reason)
    judgement = _unguarded(reading, weights)
    if guard and judgement and not (guard.is_doubt and _easy_share(judgement) >= _SURE):
        return _with_easy_classes_capped(judgement, 0, guard.reason)
    return judgement


def follow(reply: ParsedPrompt, earlier: Judgement) -> tuple[Judgement, bool]:
    """The judgement on a reply, and whether it is the earlier prompt's."""
    if asks_for_work(reply) and earlier.likeliest in _EASY:
        return certain(CAUTIOUS, "a reply that asks for more work than the earlier prompt"), False
    kept = earlier._replace(reason="a reply that keeps the earlier prompt's class")
    if not is_bare_reply(reply) and (guard := guard_for(reply)):
        return _with_easy_classes_capped(kept, 0, guard.reason), True
    return kept, True


def _unguarded(reading: ParsedPrompt, weights: Weights) -> Judgement | None:
    if task_class := plain_class(reading):
        return certain(task_class, f"plainly worded as {task_class}")
    predicted = weights.predict(reading)
    follow_up = predicted.get("continue", 0.0)
    if follow_up >= _FOLLOW_UP_CONFIDENCE:
        return None
    probabilities = {name: predicted.get(name, 0.0) / (1 - follow_up) for name in TASK_CLASSES}
    judgement = Judgement(probabilities, "judged by the trained model")
    if has_hard_part(reading):
        doubt = "with signs of real work"
    elif not weights.knows(reading):
        doubt = "on unfamiliar words"
    else:
        return judgement
    return _with_easy_classes_capped(judgement, _EASY_IN_DOUBT, f"{judgement.reason}, {doubt}")


def _easy_share(judgement: Judgement) -> float:
    return sum(judgement.probabilities[name] for name in _EASY)


def _with_easy_classes_capped(judgement: Judgement, cap: float, reason: str) -> Judgement:
    """Gives what the easy classes have over `cap` to the cautious one."""
    probabilities, easy = judgement.probabilities, _easy_share(judgement)
    if easy <= cap:
        return judgement
    capped = {name: probabilities[name] * cap / easy for name in _EASY}
    capped[CAUTIOUS] = probabilities[CAUTIOUS] + easy - cap
    return Judgement({**probabilities, **capped}, reason)
