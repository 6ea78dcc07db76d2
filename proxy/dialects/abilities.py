"""What a request may ask for, given the model name that it carries."""

from dataclasses import dataclass

from routing_rules.loader import RuleSet
from routing_rules.models import Capabilities

AUTO = "auto"


@dataclass(frozen=True, slots=True)
class Abilities:
    max_tokens: int
    efforts: frozenset[str]
    adaptive_thinking: bool
    forced_tool_choice: bool
    sampling: bool
    system_role: bool


def offered_models(rule_set: RuleSet) -> list[str]:
    return [AUTO, *rule_set.rules.tiers, *rule_set.rules.tiers.values()]


def abilities_of(name: str, rule_set: RuleSet) -> Abilities:
    """What every model that the name can stand for accepts. An unknown model promises nothing."""
    rules = rule_set.rules
    tiers: dict[str, str] = dict(rules.tiers.items())
    is_auto = name.lower() == AUTO
    names = [*tiers, rules.routing.auto_baseline] if is_auto else [rules.alias_for(name) or name]
    models = [rule_set.catalogue.get(tiers.get(each, each)) or Capabilities() for each in names]
    return Abilities(
        max_tokens=min(model.max_output for model in models),
        efforts=frozenset.intersection(*(frozenset(model.efforts) for model in models)),
        adaptive_thinking=all("adaptive" in model.thinking_types for model in models),
        forced_tool_choice=all(model.forced_tool_choice for model in models),
        sampling=all(model.sampling and not model.thinks_by_default for model in models),
        system_role=all(model.system_messages for model in models),
    )
