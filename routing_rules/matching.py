"""Finds the rule that applies to a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from routing_rules.schema import Rule, Rules, When
from routing_rules.vocabulary import TaskClass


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


def first_match(rules: Rules, facts: Facts) -> Rule | None:
    return next((rule for rule in rules.rules if holds(rule.when, facts)), None)


def holds(when: When, facts: Facts) -> bool:
    """Whether a request meets every condition, trying the cheapest first."""
    return (
        (not when.task_class or facts.task_class in when.task_class)
        and facts.prompt_tokens >= when.min_tokens
        and (not when.max_tokens or facts.prompt_tokens <= when.max_tokens)
        and (when.model_pattern is None or when.model_pattern.matches(facts.requested_model))
        and all(
            name in facts.headers and pattern.matches(facts.headers[name])
            for name, pattern in when.header_patterns.items()
        )
        and (when.tool_pattern is None or any(map(when.tool_pattern.matches, facts.tool_names)))
        and (not when.prompt or any(each.matches(facts.prompt) for each in when.prompt_patterns))
    )
