"""The lowest tier that the rules allow for a classified prompt."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from routing_rules.classifier import Classification, lowest_tier
from routing_rules.matching import Facts, first_match
from routing_rules.schema import Rules
from routing_rules.vocabulary import STAY_AS_REQUESTED, TIERS, Effort, TaskClass, Tier


class TierFloor(NamedTuple):
    task_class: TaskClass
    class_reason: str
    tier: Tier | Literal["requested"]
    rule: str | None = None
    """The ordered rule that matched, if one did."""
    exact: bool = False
    """The tier is to be used as it is, whatever the cache would favour."""
    effort: Effort | None = None
    is_about_effort: bool = False
    """The rule asks for the client's effort, and so holds even when that has been raised."""


def floor_for(
    rules: Rules, found: Classification, facts: Callable[[TaskClass], Facts]
) -> TierFloor:
    confidence = rules.routing.confidence
    verdict = lowest_tier(found, rules.classes, confidence.haiku, confidence.opus)
    stays = verdict.task_class in STAY_AS_REQUESTED and verdict.tier == "opus"
    floor = TierFloor(verdict.task_class, verdict.reason, "requested" if stays else verdict.tier)
    rule = first_match(rules, facts(verdict.task_class))
    if rule is None:
        return floor
    floor = floor._replace(
        rule=rule.name, effort=rule.effort, is_about_effort=bool(rule.when.effort)
    )
    if rule.tier:
        return floor._replace(tier=rule.tier, exact=True)
    tier = max(verdict.tier, rule.min_tier or verdict.tier, key=TIERS.index)
    return floor if stays else floor._replace(tier=tier)
