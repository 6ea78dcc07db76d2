"""Runs a rules file's examples, each as a request on a cold cache."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from routing_rules.classifier import Setting, classify, typed_text
from routing_rules.classifier.overrides import without_tags
from routing_rules.errors import describe, quote
from routing_rules.floor import TierFloor, floor_for
from routing_rules.loader import RuleSet
from routing_rules.matching import Facts
from routing_rules.overruling import overrides_that_count, overruled
from routing_rules.schema import Example
from routing_rules.vocabulary import AUTO, CLASS_RULES, EFFORTS, TIERS
from routing_rules.workloads import workload_name, workload_of

_CHARACTERS_PER_TOKEN = 3


class _Outcome(NamedTuple):
    tier: str
    rule: str
    reason: str


def failed_examples(rule_set: RuleSet) -> Iterator[str]:
    """A line for each example that gets another tier or rule than it expects."""
    for place, example in rule_set.examples:
        asked = _requested_tier(example, rule_set)
        got = _outcome(example, rule_set, asked)
        tier = asked if example.tier == "requested" else example.tier
        if got.tier == tier and example.rule in (None, got.rule):
            continue
        by_rule = f" by {quote(example.rule)}" if example.rule else ""
        problem = (
            f"{quote(example.prompt)} should get {example.tier}{by_rule},"
            f" but gets {got.tier} by {quote(got.rule)} ({got.reason})"
        )
        yield describe(place, problem, "change the rules, or the example")


def _model(example: Example, rule_set: RuleSet) -> str:
    return rule_set.rules.baseline_model(example.model)


def _requested_tier(example: Example, rule_set: RuleSet) -> str:
    """Or `requested`, for a model that is in no tier."""
    model = _model(example, rule_set)
    named = (tier for tier in reversed(TIERS) if rule_set.rules.tiers[tier] == model)
    return next(named, rule_set.catalogue.tier_of(model) or "requested")


def _outcome(example: Example, rule_set: RuleSet, asked: str) -> _Outcome:
    rules, model = rule_set.rules, rule_set.catalogue.get(_model(example, rule_set))
    floor = _floor(example, rule_set, model.default_effort if model else "high")
    if floor.rule == "override" and not rules.observe:
        return _Outcome(floor.tier, floor.rule, floor.class_reason)
    if rules.observe or not rules.routing.enabled:
        return _Outcome(asked, "observe" if rules.observe else "routing-off", "nothing is routed")
    if model is None or model.rank is None:
        return _Outcome(asked, "unknown-model", f"{quote(example.model)} has no rank")
    is_raised = EFFORTS.index(example.effort or "low") > EFFORTS.index(model.default_effort)
    if is_raised and not floor.is_about_effort:
        return _Outcome(asked, "more-thought", "asking for more thought keeps the requested model")
    rule = floor.rule or CLASS_RULES[floor.task_class]
    reason = f"class {floor.task_class}: {floor.class_reason}"
    order: tuple[str, ...] = (*TIERS, "requested")
    if floor.tier == "requested":
        return _Outcome(asked, rule, reason)
    if order.index(floor.tier) > order.index(asked) and example.model.lower() != AUTO:
        return _Outcome(asked, rule, f"{reason}; never above the requested model")
    return _Outcome(floor.tier, rule, reason)


def _floor(example: Example, rule_set: RuleSet, default_effort: str) -> TierFloor:
    typed, model = typed_text(example.prompt), _model(example, rule_set)
    setting = Setting(example.system, example.tools) if example.system or example.tools else None
    previous = filter(None, [typed_text(example.previous_prompt)])
    found = classify(without_tags(typed), previous, rule_set.classifier, setting)
    headers = {name.lower(): value for name, value in example.headers.items()}
    facts = partial(
        Facts,
        prompt=typed,
        headers=headers,
        requested_model=model if example.model in TIERS else example.model,
        requested_tier=rule_set.catalogue.tier_of(model),
        tool_names=example.tools,
        prompt_tokens=len(example.system + example.prompt) // _CHARACTERS_PER_TOKEN,
        system=example.system,
        effort=example.effort or default_effort,
        client=example.client,
        key=example.key,
        team=example.team,
        project=example.project or headers.get("x-tokenthrift-project", ""),
        workload=example.workload
        or workload_name(headers.get("x-tokenthrift-workload", ""))
        or workload_of([example.system], [{"name": name} for name in example.tools]),
    )
    words = overrides_that_count(rule_set, typed, found)
    return overruled(floor_for(rule_set.rules, found, facts), words)
