"""Rules first, then the model; a reply with no task of its own keeps the class before it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from routing_rules.classifier.plain import asks_for_work, has_hard_part, plain_class
from routing_rules.classifier.reading import Reading, read
from routing_rules.classifier.replies import is_bare_reply, is_complaint
from routing_rules.classifier.weights import Weights, shipped_weights
from routing_rules.vocabulary import TASK_CLASSES, TaskClass

_MAX_EARLIER_PROMPTS = 20
_FOLLOW_UP_CONFIDENCE = 0.6
_CAUTIOUS: TaskClass = "code"
_EASY: tuple[TaskClass, ...] = ("lookup", "format", "summarize", "chore")
_EASY_IN_DOUBT = 0.3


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


def classify(
    prompt: str, previous: Iterable[str] = (), model: Weights | None = None
) -> Classification:
    """Classify typed text. `previous` is newest first, and is read only as far as is needed."""
    weights = model or shipped_weights()
    reading = read(prompt)
    complaint = is_complaint(reading)
    if own := _own_task(reading, weights):
        return _classification(*own, inherited=False, complaint=complaint)
    tasks = (_own_task(read(text), weights) for text in islice(previous, _MAX_EARLIER_PROMPTS))
    earlier, _ = next(filter(None, tasks), (None, ""))
    if earlier is None:
        reason = "a reply with no earlier task to follow"
    elif asks_for_work(reading) and _likeliest(earlier) in _EASY:
        reason = "a reply that asks for more work than the earlier prompt did"
    else:
        reason = "a reply that keeps the earlier prompt's class"
        return _classification(earlier, reason, inherited=True, complaint=complaint)
    return _classification(_certain(_CAUTIOUS), reason, inherited=False, complaint=complaint)


def _own_task(reading: Reading, weights: Weights) -> tuple[dict[TaskClass, float], str] | None:
    if is_bare_reply(reading):
        return None
    if task_class := plain_class(reading):
        return _certain(task_class), f"plainly worded as {task_class}"
    predicted = weights.predict(reading)
    follow_up = predicted.get("continue", 0.0)
    if follow_up >= _FOLLOW_UP_CONFIDENCE:
        return None
    probabilities = {name: predicted.get(name, 0.0) / (1 - follow_up) for name in TASK_CLASSES}
    if has_hard_part(reading):
        return _doubting_ease(probabilities), "judged by the trained model, with signs of real work"
    if not weights.knows(reading):
        return _doubting_ease(probabilities), "judged by the trained model, on unfamiliar words"
    return probabilities, "judged by the trained model"


def _doubting_ease(probabilities: dict[TaskClass, float]) -> dict[TaskClass, float]:
    """Caps the easy classes' share, and gives the rest to the cautious one."""
    easy = sum(probabilities[name] for name in _EASY)
    if easy <= _EASY_IN_DOUBT:
        return probabilities
    capped = {name: probabilities[name] * _EASY_IN_DOUBT / easy for name in _EASY}
    return {**probabilities, **capped, _CAUTIOUS: probabilities[_CAUTIOUS] + easy - _EASY_IN_DOUBT}


def _likeliest(probabilities: dict[TaskClass, float]) -> TaskClass:
    return max(TASK_CLASSES, key=probabilities.__getitem__)


def _certain(task_class: TaskClass) -> dict[TaskClass, float]:
    return {name: float(name == task_class) for name in TASK_CLASSES}


def _classification(
    probabilities: dict[TaskClass, float], reason: str, *, inherited: bool, complaint: bool
) -> Classification:
    return Classification(_likeliest(probabilities), probabilities, reason, inherited, complaint)
