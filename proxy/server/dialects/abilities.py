"""What a request may ask for, given the model name that it carries."""

from dataclasses import dataclass

from routing_rules.loader import RuleSet
from routing_rules.models import Capabilities
from routing_rules.vocabulary import AUTO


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
    names = [rules.baseline_model(name), *(rules.tiers.values() if name.lower() == AUTO else ())]
    models = [rule_set.catalogue.get(each) or Capabilities() for each in names]
    return Abilities(
        max_tokens=min(model.max_output for model in models),
        efforts=frozenset.intersection(*(frozenset(model.efforts) for model in models)),
        adaptive_thinking=all("adaptive" in model.thinking_types for model in models),
        forced_tool_choice=all(model.forced_tool_choice for model in models),
        sampling=all(model.sampling and not model.thinks_by_default for model in models),
        system_role=all(model.system_messages for model in models),
    )
