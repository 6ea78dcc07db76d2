"""The lowest tier that the rules allow for a classified prompt."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from routing_rules.classifier import Classification, lowest_tier
from routing_rules.matching import Facts, first_match
from routing_rules.schema import Rules
from routing_rules.vocabulary import TIERS, TaskClass, Tier


class TierFloor(NamedTuple):
    task_class: TaskClass
    class_reason: str
    tier: Tier | Literal["requested"]
    rule: str | None = None
    """The ordered rule that matched, if one did."""
    exact: bool = False
    """The tier is to be used as it is, whatever the cache would favour."""


def floor_for(
    rules: Rules, found: Classification, facts: Callable[[TaskClass], Facts]
) -> TierFloor:
    confidence = rules.routing.confidence
    verdict = lowest_tier(found, rules.classes, confidence.haiku, confidence.opus)
    floor = TierFloor(verdict.task_class, verdict.reason, verdict.tier)
    rule = first_match(rules, facts(verdict.task_class))
    if rule is None:
        return floor
    if rule.tier:
        return floor._replace(tier=rule.tier, rule=rule.name, exact=True)
    tier = max(verdict.tier, rule.min_tier or verdict.tier, key=TIERS.index)
    return floor._replace(tier=tier, rule=rule.name)
