"""The panels' queries on made-up histories, which are longer than a real server's can be."""

import json
import subprocess
from string import Template

import pytest

from tests.support.outside import ROOT, program

COST = json.loads((ROOT / "grafana" / "dashboards" / "tokenthrift-cost.json").read_text())
QUERIES = {panel["title"]: panel["targets"][0]["expr"] for panel in COST["panels"]}
START = "tokenthrift_start_time_seconds"
SPEND = "tokenthrift_spend_usd_total"
GROWTH = f'tokenthrift:counter:growth{{counter="{SPEND}"}}'
PROJECT = 'tokenthrift_project_spend_usd_total{{project="{}"}}'.format


@pytest.fixture
def check(tmp_path):
    def run(interval, series, *expectations):
        """Each expectation is a panel, the range's length and end, and its values by labels."""
        case = {
            "interval": interval,
            "input_series": [{"series": name, "values": text} for name, text in series.items()],
            "promql_expr_test": [
                {
                    "expr": Template(f"round({QUERIES[title]})").substitute(
                        billing="tokenthrift", __range=length
                    ),
                    "eval_time": end,
                    "exp_samples": [{"labels": k, "value": v} for k, v in values.items()],
                }
                for title, length, end, values in expectations
            ],
        }
        cases = {"evaluation_interval": "1h", "tests": [case]}
        (tmp_path / "case.yml").write_text(json.dumps(cases))
        command = [program("promtool"), "test", "rules", tmp_path / "case.yml"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    "spend",
    [
        {GROWTH: "0x700 5000 0x100 700 0x100 140 0x79"},
        {SPEND: "0x700 5000x101 5700x101 5840x79"},
    ],
    ids=["exact", "estimated"],
)
def test_projection_is_the_same_at_any_zoom(check, spend):
    """At the end of 10 February: $5,000 in January, $700 early in the month, and $140 since."""
    series = spend | {START: "0x984"}
    month = {"{}": 700 + 140 + 18 * 140 / 7}
    zooms = ("10d", "41d"), ("1h", "41d"), ("60d", "65d")
    check("1h", series, *(("Month's projection", *zoom, month) for zoom in zooms))


def test_a_range_that_starts_before_the_rules_is_estimated(check):
    series = {START: "-90000x120", SPEND: "500+1x120", GROWTH: "_x60 0 1x59"}
    check(
        "1m",
        series,
        ("Totals", "100m", "2h", {"{}": 0}),
        ("Spent", "100m", "2h", {"{}": 100}),
        ("Totals", "61m", "2h", {"{}": 0}),
        ("Totals", "30m30s", "2h", {"{}": 1}),
        ("Spent", "29m30s", "2h", {"{}": 30}),
    )


def test_an_estimate_counts_a_new_project_but_not_an_old_gateway_s_past(check):
    series = {START: "_x9 -90000x51", PROJECT("old"): "_x9 500x51", PROJECT("new"): "_x40 3x20"}
    check(
        "1m",
        series,
        ("Spend by project", "30m", "1h", {'{project="new"}': 3}),
        ("Spend by project", "55m", "1h", {}),
    )
