import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from routing_rules.matching import Facts, first_match
from routing_rules.patterns import Pattern


def facts(**changes):
    usual = {
        "task_class": "code",
        "prompt": "Please add\nan ÉTÉ migration",
        "headers": CIMultiDict({"X-Team": "Payments-EU", "x-env": "prod"}),
        "requested_model": "claude-opus-5-6[1m]",
        "tool_names": ["Read", "mcp__db__query"],
        "prompt_tokens": 1000,
        "system": "You label support tickets.",
        "effort": "medium",
        "client": "claude-code",
        "key": "ci-7",
        "project": "shop",
        "workload": "nightly-eval",
    }
    return Facts(**usual | changes)


@pytest.mark.parametrize(
    ("when", "matches"),
    [
        ("{}", True),
        ("{class: [chore, code]}", True),
        ("{class: chore}", False),
        ("{prompt: 'été MIGRATIONS?$'}", True),
        ("{prompt: [nothing, '^please']}", True),
        ("{prompt: 'e\u0301te\u0301'}", True),
        ("{prompt: '^an'}", False),
        ("{header: {x-TEAM: 'payments-*'}}", True),
        ("{header: {x-team: payments}}", False),
        ("{header: {x-team: '*', x-env: [dev, prod]}}", True),
        ("{header: {x-team: '*', x-env: dev}}", False),
        ("{header: {x-absent: '*'}}", False),
        ("{model: '*-opus-?-?[1m]'}", True),
        ("{model: claude-opus-5}", False),
        ("{tools: [Bash, 'mcp__db__*']}", True),
        ("{tools: Bash}", False),
        ("{min_tokens: 1000, max_tokens: 1000}", True),
        ("{min_tokens: 1001}", False),
        ("{max_tokens: 999}", False),
        ("{min_tokens: 0, max_tokens: 0}", True),
        ("{class: code, tools: Bash}", False),
        ("{system: [nothing, 'LABEL .* tickets']}", True),
        ("{system: migration}", False),
        ("{effort: [low, Medium]}", True),
        ("{effort: max}", False),
        ("{client: 'Claude-*', key: 'ci-?', project: [a, shop], workload: 'nightly*'}", True),
        ("{client: codex}", False),
        ("{key: ci}", False),
        ("{team: '*'}", False),
        ("{project: sho}", False),
        ("{workload: eval}", False),
    ],
)
def test_conditions(load, when, matches):
    rules = load(f"rules: [{{when: {when}, tier: opus}}]").rules
    assert (first_match(rules, facts()) is not None) == matches


@pytest.mark.parametrize(
    ("requested", "ranked", "tier"),
    [
        ("claude-opus-5-6", "", "opus"),
        ("claude-opus-4-6[1m]", "", "opus"),
        ("claude-3-opus-20240229", "", "opus"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "", "haiku"),
        ("Sonnet", "", "sonnet"),
        ("auto", "", "opus"),
        ("gpt-5-mini", "", "haiku"),
        ("house", "", "sonnet"),
        ("unnamed", "opus", "opus"),
        ("opus-distilled", "haiku", "haiku"),
        ("claude-fable-5", "", None),
        ("octopus-2", "", None),
    ],
)
def test_a_tier_under_model_means_any_model_of_that_tier(load, requested, ranked, tier):
    text = """
        models: {house: {like: claude-sonnet-5-6}}
        tiers: {sonnet: house}
        aliases: {'gpt-*-mini': haiku}
        rules:
          - {when: {model: OPUS}, tier: opus}
          - {when: {model: [other, Sonnet]}, tier: sonnet}
          - {when: {model: haiku}, tier: haiku}
    """
    rule = first_match(load(text).rules, facts(requested_model=requested, requested_tier=ranked))
    assert (rule and rule.tier) == tier


def test_the_first_match_wins(load):
    text = """
        rules:
          - {when: {class: debug}, tier: requested}
          - {name: floor, when: {class: [code, debug]}, min_tier: sonnet}
    """
    rules = load(text).rules
    assert first_match(rules, facts(task_class="debug")).tier == "requested"
    floor = first_match(rules, facts())
    assert (floor.name, floor.tier, floor.min_tier) == ("floor", None, "sonnet")
    assert first_match(rules, facts(task_class="chore")) is None


def test_a_lone_surrogate_is_matched_round(load):
    rules = load("rules: {when: {prompt: 'a.b', header: {x-a: 'a*'}}, tier: opus}").rules
    assert first_match(rules, facts(prompt="a\ud800b", headers={"x-a": "a\udcff"}))


def test_a_pattern_that_would_backtrack_for_ever_finishes(load):
    rules = load("rules: {when: {prompt: '^(a+)+$'}, tier: opus}").rules
    assert first_match(rules, facts(prompt="a" * 100_000 + "!")) is None


@given(st.text("aB.*?+\\é", min_size=1, max_size=5), st.text("Ab.+\\É\n", max_size=5))
def test_globs_agree_with_the_standard_library(glob, name):
    assert Pattern.from_globs([glob]).matches(name) == fnmatch.fnmatchcase(
        name.lower(), glob.lower()
    )
