"""Which of a person's words about routing count, and what they do to a single prompt's tier."""

from routing_rules.classifier import Classification, Setting, classify
from routing_rules.classifier.overrides import Overrides, overrides_in
from routing_rules.floor import TierFloor
from routing_rules.loader import RuleSet
from routing_rules.vocabulary import TIERS

_ON_SUPPLIED_TEXT = ("label", "extract", "translate", "format", "summarize")


def overrides_that_count(ruleset: RuleSet, typed: str, found: Classification) -> Overrides:
    words, routing = overrides_in(typed), ruleset.rules.routing
    if any(words) and not words.is_tag and _is_only_data(ruleset, typed, found):
        return Overrides()
    may_choose = routing.overrides and (routing.enabled or words.is_tag)
    return words if may_choose else words._replace(choice=None)


def overruled(floor: TierFloor, words: Overrides) -> TierFloor:
    """For a prompt that stands alone. The gateway also knows what was chosen earlier."""
    if words.choice not in (None, "auto"):
        tier = next((tier for tier in TIERS if tier == words.choice), TIERS[-1])
        return floor._replace(
            tier=tier, rule="override", class_reason="the prompt chooses the tier"
        )
    if words.corrects or words.wants_thought:
        rule = "correction" if words.corrects else "more-thought"
        return floor._replace(tier="requested", rule=rule, class_reason="the person wants more")
    return floor


def _is_only_data(ruleset: RuleSet, typed: str, found: Classification) -> bool:
    """Whether the task is in the system prompt, so that this text is just what it works on."""
    if found.task_class not in _ON_SUPPLIED_TEXT or found.inherited:
        return False
    alone = classify(typed, (), ruleset.classifier, Setting())
    as_code = classify(typed, (), ruleset.classifier)
    return found.task_class not in (alone.task_class, as_code.task_class)
