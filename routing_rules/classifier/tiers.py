"""Chooses the lowest tier that may serve a classified prompt."""

from collections.abc import Mapping
from dataclasses import dataclass

from routing_rules.classifier.classification import Classification
from routing_rules.vocabulary import TASK_CLASSES, TIERS, TaskClass, Tier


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
        tier = "opus"
        why = f"it is {opus:.0%} likely to need Opus, and {opus_confidence:.0%} is enough"
    elif members["haiku"] and haiku >= haiku_confidence:
        tier = "haiku"
        why = f"it is {haiku:.0%} likely to suit Haiku, and {haiku_confidence:.0%} is enough"
    else:
        tier = "sonnet"
        why = f"it is only {haiku:.0%} likely to suit Haiku and {opus:.0%} likely to need Opus"

    task_class = max(members[tier] or TASK_CLASSES, key=lambda name: probabilities.get(name, 0.0))
    if not probabilities.get(task_class):
        task_class = classification.task_class
    if probabilities.get(task_class) == 1:
        # A rule chose the class, so there are no odds to report.
        return Verdict(task_class, tier, classification.reason)
    return Verdict(task_class, tier, f"{classification.reason}; {why}")
