"""From class probabilities to the lowest tier that may serve a prompt."""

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
    """Opus on a fair chance that it is needed, Haiku only when confident, and else Sonnet.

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
        tier, why = "opus", f"{opus:.0%} likely to need Opus, which takes {opus_confidence:.0%}"
    elif members["haiku"] and haiku >= haiku_confidence:
        tier, why = "haiku", f"{haiku:.0%} likely to suit Haiku, which takes {haiku_confidence:.0%}"
    else:
        tier, why = "sonnet", f"{haiku:.0%} for Haiku and {opus:.0%} for Opus are both too low"

    task_class = max(members[tier] or TASK_CLASSES, key=lambda name: probabilities.get(name, 0.0))
    if not probabilities.get(task_class):
        task_class = classification.task_class
    return Verdict(task_class, tier, f"{classification.reason}; {why}")
