"""Finds the rule that applies to a request."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from routing_rules.schema import Rule, Rules, When
from routing_rules.vocabulary import TaskClass, tier_in


@dataclass(frozen=True, slots=True)
class Facts:
    """What rules can ask about a request."""

    task_class: TaskClass
    prompt: str
    headers: Mapping[str, str]
    """Must ignore the letter case of names."""
    requested_model: str
    tool_names: Sequence[str]
    prompt_tokens: int
    system: str = ""
    effort: str = ""
    """The client's level, or else the requested model's default."""
    client: str = ""
    key: str = ""
    team: str = ""
    project: str = ""
    workload: str = ""
    requested_tier: str = ""
    """By the catalogue's rank. If empty, it is read from the model's name."""


def first_match(rules: Rules, facts: Facts) -> Rule | None:
    if not rules.rules:
        return None
    model = rules.baseline_model(facts.requested_model)
    tiers = {tier for tier, named in rules.tiers.items() if named == model}
    asked = {*tiers, facts.requested_tier or tier_in(model)}
    return next((rule for rule in rules.rules if holds(rule.when, facts, asked)), None)


def holds(when: When, facts: Facts, tiers: Collection[str] = ()) -> bool:
    """Whether a request meets every condition, trying the cheapest first.

    `tiers` are those of the requested model, where the rules' `tiers` and `aliases` are known.
    """
    return (
        (not when.task_class or facts.task_class in when.task_class)
        and (not when.effort or facts.effort in when.effort)
        and facts.prompt_tokens >= when.min_tokens
        and (not when.max_tokens or facts.prompt_tokens <= when.max_tokens)
        and _model_matches(when, facts, tiers)
        and all(
            (value := getattr(facts, name)) and pattern.matches(value)
            for name, pattern in when.caller_patterns.items()
        )
        and all(
            name in facts.headers and pattern.matches(facts.headers[name])
            for name, pattern in when.header_patterns.items()
        )
        and (when.tool_pattern is None or any(map(when.tool_pattern.matches, facts.tool_names)))
        and (not when.prompt or any(each.matches(facts.prompt) for each in when.prompt_patterns))
        and (not when.system or any(each.matches(facts.system) for each in when.system_patterns))
    )


def _model_matches(when: When, facts: Facts, tiers: Collection[str]) -> bool:
    if when.model_pattern is None or when.model_pattern.matches(facts.requested_model):
        return True
    tiers = tiers or (facts.requested_tier or tier_in(facts.requested_model),)
    return not when.model_tiers.isdisjoint(tiers)
