import re
from typing import get_args

import pytest

from proxy.ledger.record import LEVERS, MissCause
from proxy.ledger.totals import MissTotal, Totals
from proxy.reporting.page.advice import Evidence, advise
from routing_rules.loader import load_rules


def advice_on(misses=(), would_save=None, models=None, rules=None, **totals):
    totals = Totals(**{"requests": 500, "actual_usd": 300.0} | totals)
    return advise(
        Evidence("this week", totals, misses, would_save or {}, models or {}, rules or {})
    )


def findings(**evidence):
    return [advice.finding for advice in advice_on(**evidence)]


def miss(cause, where, usd):
    return MissTotal(cause, where, 10, 100_000, usd)


def test_healthy_traffic_gets_no_advice():
    routed = {"class:code": Totals(actual_usd=300.0, routing_usd=90.0)}

    assert advice_on(rules=routed, routing_usd=90.0, misses=[miss("expired", "", 0.1)]) == []


def test_a_changing_system_prompt_is_priced_and_placed():
    (advice,) = advice_on(misses=[miss("system_changed", "system[2]", 41.0)])

    assert advice.finding == "A changing system prompt (system[2]) cost $41.00 this week"
    assert "timestamp" in advice.remedy


def test_one_cause_in_several_places_is_added_up_under_the_dearest():
    misses = [miss("history_changed", f"messages[{n}]", usd) for n, usd in ((3, 2.0), (8, 5.0))]

    assert findings(misses=misses) == [
        "Edits to earlier messages (messages[8] and elsewhere) cost $7.00 this week"
    ]


@pytest.mark.parametrize("cause", get_args(MissCause))
def test_every_cause_of_a_miss_has_advice(cause):
    assert [(a.key, a.usd) for a in advice_on(misses=[miss(cause, "", 9.0)])] == [(cause, 9.0)]


@pytest.mark.parametrize("lever", LEVERS)
def test_every_lever_has_advice_when_it_loses(lever):
    assert [(a.key, a.usd) for a in advice_on(**{f"{lever}_usd": -4.0})] == [(lever, 4.0)]


def test_switches_that_routing_has_paid_for_are_not_waste():
    assert advice_on(misses=[miss("model_changed", "a to b", 9.0)], routing_usd=30.0) == []


def test_tool_search_has_a_fix_and_no_invented_price():
    (advice,) = advice_on(tool_search_off=120)

    assert "120 requests" in advice.finding
    assert "ENABLE_TOOL_SEARCH=true" in advice.remedy
    assert "$" not in advice.finding + advice.remedy


def test_unpriced_models_are_named():
    models = {"known": Totals(requests=9), "mystery": Totals(requests=3, unpriced=3)}

    assert findings(unpriced=3, models=models) == [
        "3 calls went to a model with no price (mystery)"
    ]


def test_a_bolder_preset_is_named_only_if_it_saves_more():
    balanced, lossless = advice_on(would_save={"aggressive": 50, "balanced": 60, "lossless": 20})

    assert balanced.finding == "The balanced preset would have saved $60.00 this week"
    assert "same work" in balanced.remedy
    assert "--rules lossless" in lossless.remedy
    assert advice_on(would_save={"lossless": -5.0}) == []


RULES = {
    "keepalive": Totals(actual_usd=150.0),
    "class:code": Totals(actual_usd=90.0, routing_usd=40.0),
    "class:debug": Totals(actual_usd=50.0),
    "nightly": Totals(actual_usd=10.0, routing_usd=-45.0),
}


def test_the_next_rule_is_the_dearest_editable_one_that_routing_hardly_helps():
    assert findings(rules=RULES) == [
        "The rule for the class “debug” spent $50.00 this week, with little saved by routing"
    ]


def test_while_routing_loses_the_next_rule_is_where_it_loses_most():
    assert findings(rules=RULES, routing_usd=-5.0) == [
        "Routing lost $5.00 this week",
        "The rule “nightly” lost $45.00 by routing this week",
    ]


def test_set_up_comes_first_and_then_the_largest_sums():
    advice = advice_on(
        misses=[miss("tools_changed", "tools", 3.0), miss("expired", "", 12.0)],
        formats_usd=-5.0,
        tool_search_off=1,
        rules=RULES,
    )

    assert [a.key for a in advice] == [
        "tool-search",
        "expired",
        "formats",
        "tools_changed",
        "next-rule",
    ]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("rules: [{name: nightly, tier: opus}]", ["formats", "nightly"]),
        ("rules: [{name: nightly, tier: haiku}]", ["formats", "debug"]),
        ("rules: [{name: nightly, effort: low}]", ["formats", "debug"]),
        ("classes: {debug: haiku}", ["formats"]),
        ("rewrites: false", ["debug"]),
        ("extends: lossless", ["formats"]),
        ("extends: observe", ["balanced"]),
        ("models: {}", ["formats", "debug"]),
    ],
)
def test_advice_is_only_for_what_the_rules_in_force_leave_to_do(tmp_path, text, keys):
    priced = "" if "models" in text else "models: {mystery: {like: claude-haiku-5-5}}"
    (file := tmp_path / "rules.yaml").write_text(f"version: 1\n{text}\n{priced}")
    spend = {"nightly": Totals(actual_usd=90.0), "class:debug": Totals(actual_usd=50.0)}
    evidence = Evidence(
        "this week",
        Totals(requests=500, unpriced=1, actual_usd=300.0, formats_usd=-4.0),
        misses=(),
        would_save={"balanced": 9.0},
        models={"mystery": Totals(requests=1, unpriced=1)},
        rules=spend,
        in_force=[load_rules(str(file))],
    )

    first, *rest = advise(evidence)
    assert first.key == ("reprice" if priced else "unpriced")
    assert [re.sub(".*“|”.*", "", a.finding) if a.kind == "next" else a.key for a in rest] == keys


def test_shadow_calls_are_named_while_they_cost_more_than_is_saved():
    (advice,) = advice_on(other_levers={"shadow": -4.0}, saved_usd=-1.0)
    assert advice.finding == "Shadow calls cost $4.00 this week"
    assert advice_on(other_levers={"shadow": -4.0}, saved_usd=9.0) == []
