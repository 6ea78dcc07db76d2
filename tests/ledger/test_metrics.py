import re
import subprocess
from typing import get_args, get_type_hints

import pytest
from prometheus_client.parser import text_string_to_metric_families

from proxy.ledger.record import LEVERS, CacheMiss, CallRecord, Correction, MissCause, Usage
from proxy.ledger.totals import Totals
from proxy.reporting.metrics.calls import MAX_PROJECTS, Metrics
from tests.support.ledger import call
from tests.support.outside import ROOT, program

USAGE = Usage(input=100, cache_read=900, output=5)
WRONG = Correction("chore", "class:chore", "haiku")
TRAFFIC = [
    call(2.0, model="big", tier="opus", rule="hard", usage=USAGE, savings={"routing": 3.0}),
    call(1.0, model="big", savings={"routing": -0.5}, would_save={"lossless": -0.25}),
    call(0.25, kind="keepalive", usage=USAGE, savings={"cache_lifetime": -0.25}),
    call(64.0, subscription=True, client="cli", savings=dict.fromkeys(LEVERS, 1.0)),
    call(outcome="retried", status=400, rule="hard", effort="low", correction=WRONG),
    call(effort="low", effort_estimate_usd=0.5, correction=WRONG),
    call(outcome="error", status=0, predicted_cache_read=5000),
    call(outcome="incomplete", withdrawn=LEVERS, dropped_thinking=True, tool_search_off=True),
    call(usage=USAGE, predicted_cache_read=1000, tokens_saved={"json": 7, "toon": 9}),
    call(usage=USAGE, predicted_cache_read=890, priced=False, task_class="debug"),
    *(call(miss=CacheMiss(cause, "", 10, 0.5)) for cause in get_args(MissCause)),
    *(call(escalation=cause) for cause in get_args(get_type_hints(CallRecord)["escalation"])),
]


@pytest.fixture
def metrics():
    made = Metrics(["big"], ["cli", "other"])
    made.rules_reloaded(True, ["hard"], ["big"])
    return made


def scrape(metrics):
    families = text_string_to_metric_families(metrics.render()[0].decode())
    return {(s.name, frozenset(s.labels.items())): s.value for f in families for s in f.samples}


def total(metrics, name, **labels):
    values = [
        value
        for (series, has), value in scrape(metrics).items()
        if series == f"tokenthrift_{name}" and has >= set(labels.items())
    ]
    assert values, f"no series {name} {labels}"
    return sum(values)


def play(metrics):
    for record in TRAFFIC:
        metrics.observe(record)
    metrics.passed_through(404)
    metrics.storage_failed()
    metrics.lever_rested("formats", "loss")


def test_totals_equal_the_ledgers_with_subscriptions_apart(metrics):
    play(metrics)
    ledger = Totals.sum(Totals.of(record) for record in TRAFFIC if not record.subscription)
    assert total(metrics, "requests_total", billing="api") == ledger.requests
    assert total(metrics, "tokens_total", type="cache_read") == ledger.cache_read_tokens
    assert total(metrics, "baseline_usd_total") == ledger.baseline_usd
    assert total(metrics, "cache_miss_usd_total") == ledger.miss_usd
    assert total(metrics, "keepalive_spend_usd_total") == ledger.keepalive_usd
    for split in ("", "model_", "class_", "client_", "project_"):
        assert total(metrics, f"{split}spend_usd_total") == ledger.actual_usd
        assert total(metrics, f"notional_{split}spend_usd_total") == 64
    for lever, usd in ledger.by_lever.items():
        gains = total(metrics, "savings_gains_usd_total", lever=lever)
        assert gains - total(metrics, "savings_losses_usd_total", lever=lever) == usd


def test_health_and_routing_are_counted(metrics):
    play(metrics)
    for name, labels, expected in [
        ("rule_hits", {"rule": "hard"}, 1),
        ("tier_requests", {"tier": "opus"}, 1),
        ("escalations", {"cause": "overloaded"}, 1),
        ("escalations", {"cause": "refused"}, 1),
        ("corrections", {"class": "chore", "rule": "class:chore", "tier": "haiku"}, 1),
        ("lowered_effort_requests", {"effort": "low"}, 1),
        ("effort_estimate_usd", {}, 0.5),
        ("upstream_errors", {"status": "400"}, 1),
        ("upstream_errors", {"status": "none"}, 1),
        ("keepalives", {"result": "hit"}, 1),
        ("saved_tokens", {"format": "toon"}, 9),
        ("would_save_losses_usd", {"preset": "lossless"}, 0.25),
        ("cache_predictions", {"result": "close"}, 1),
        ("cache_prediction_error_tokens", {"direction": "over"}, 100),
        ("cache_prediction_error_tokens", {"direction": "under"}, 10),
        ("passthrough_requests", {"status": "4xx"}, 1),
        ("storage_failures", {}, 1),
        ("lever_rests", {"lever": "formats", "cause": "loss"}, 1),
    ]:
        assert total(metrics, f"{name}_total", **labels) == expected, name


def test_series_exist_from_start_up_and_never_fall(metrics):
    before = scrape(metrics)
    for record in TRAFFIC:
        metrics.observe(record)
        after = scrape(metrics)
        assert after.keys() == before.keys()
        assert all(after[series] >= value for series, value in before.items())
        before = after


def test_a_reload_declares_its_rules_and_models_unless_it_failed(metrics):
    metrics.rules_reloaded(False, ["broken"], [])
    assert total(metrics, "rules_last_load_successful") == 0
    assert total(metrics, "rules_loads_total", result="failed") == 1
    assert b"broken" not in metrics.render()[0]
    metrics.rules_reloaded(True, ["easy"], ["new"])
    assert total(metrics, "rules_last_load_successful") == 1
    assert total(metrics, "rule_hits_total", rule="easy") == 0
    assert total(metrics, "model_spend_usd_total", model="new") == 0


def test_no_client_input_grows_the_series_without_bound(metrics):
    def flood(numbers):
        for n in numbers:
            text = f'{n}"\\\n\udcff' + "x" * 1000
            names = dict.fromkeys(
                ("model", "project", "client", "rule", "task_class", "tier", "effort"), text
            )
            names["correction"] = Correction(text, text, text)
            metrics.observe(call(1.0, outcome="error", status=n, **names))
            metrics.passed_through(n)
        return scrape(metrics).keys()

    assert flood(range(200)) == flood(range(200, 1000))
    assert total(metrics, "model_spend_usd_total", model="other") == 1000
    assert total(metrics, "project_spend_usd_total", project="other") == 1000 - MAX_PROJECTS


def test_promtool_finds_nothing_to_fault(metrics):
    play(metrics)
    metrics.observe(call(project='quote" slash\\ line\n 日本'))
    check = [program("promtool"), "check", "metrics"]
    result = subprocess.run(check, input=metrics.render()[0], capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_docs_list_exactly_the_series_that_exist(metrics):
    names = re.findall(r"(?m)^# TYPE tokenthrift_(?:notional_)?(\w+)", metrics.render()[0].decode())
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert set(re.findall(r"(?m)^\| `(\w+)`", page)) == set(names)
