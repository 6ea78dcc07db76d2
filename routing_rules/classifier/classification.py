"""Classifying a prompt, by heuristics first and then by the model, and choosing its tier."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from routing_rules.classifier.heuristics import (
    asks_for_work,
    has_hard_part,
    is_bare_reply,
    is_complaint,
    plain_class,
)
from routing_rules.classifier.reading import ParsedPrompt, read
from routing_rules.classifier.weights import Weights, shipped_weights
from routing_rules.vocabulary import TASK_CLASSES, TIERS, TaskClass, Tier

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


@dataclass(frozen=True, slots=True)
class Setting:
    """What a request shows besides the words that were typed."""

    system: str = ""
    tools: Sequence[str] = ()
    is_coding_client: bool = False
    """The headers name a coding agent."""
    answer_schema: str = ""
    """The JSON schema that the answer must follow, by its format or a forced tool."""


def classify(
    prompt: str,
    previous: Iterable[str] = (),
    model: Weights | None = None,
    setting: Setting | None = None,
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


def _own_task(reading: ParsedPrompt, weights: Weights) -> tuple[dict[TaskClass, float], str] | None:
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
        return _cap_easy_classes(
            probabilities
        ), "judged by the trained model, with signs of real work"
    if not weights.knows(reading):
        return _cap_easy_classes(probabilities), "judged by the trained model, on unfamiliar words"
    return probabilities, "judged by the trained model"


def _cap_easy_classes(probabilities: dict[TaskClass, float]) -> dict[TaskClass, float]:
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


@dataclass(frozen=True, slots=True)
class Verdict:
    task_class: TaskClass
    tier: Tier
    reason: str


def lowest_tier(
    classification: Classification,
    classes: Mapping[TaskClass, Tier],
    haiku_confidence: float,
    opus_confidence: float,
) -> Verdict:
    """Picks Opus if it may well be needed, Haiku only when confident, and otherwise Sonnet.

    A class that `classes` leaves out counts as Sonnet's.
    """
    probabilities = classification.probabilities
    members: dict[Tier, list[TaskClass]] = {tier: [] for tier in TIERS}
    for task_class in TASK_CLASSES:
        members[classes.get(task_class, "sonnet")].append(task_class)
    # Rounded, so that a tier with every class has a chance of exactly 1.
    haiku, _, opus = (
        round(sum(probabilities.get(name, 0.0) for name in members[tier]), 9) for tier in TIERS
    )

    tier: Tier
    if members["opus"] and opus >= opus_confidence:
        tier, why = "opus", f"{opus:.0%} likely to need Opus (threshold {opus_confidence:.0%})"
    elif members["haiku"] and haiku >= haiku_confidence:
        tier, why = "haiku", f"{haiku:.0%} likely to suit Haiku (threshold {haiku_confidence:.0%})"
    else:
        tier, why = "sonnet", f"Haiku ({haiku:.0%}) and Opus ({opus:.0%}) are below threshold"

    task_class = max(members[tier] or TASK_CLASSES, key=lambda name: probabilities.get(name, 0.0))
    if not probabilities.get(task_class):
        task_class = classification.task_class
    return Verdict(task_class, tier, f"{classification.reason}; {why}")
