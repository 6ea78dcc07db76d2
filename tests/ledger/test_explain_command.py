import json

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.ledger.record import CacheMiss, Correction, Decision, Option, Usage
from tests.support.ledger import book, call

ROUTING = Decision(
    "routing",
    "sonnet",
    "cheapest once the cold write is counted",
    (
        Option("haiku", note="below the class's tier"),
        Option("sonnet", 0.03, {"cold write": 0.02, "later turns": 0.01}),
        Option("opus", 0.07, {"later turns": 0.07}),
        Option("small", 0.01, note="below the floor"),
    ),
)


@pytest.fixture
def explain(tmp_path):
    routed = call(
        0.02,
        id="abc123",
        task_class="bugfix",
        rule="by-class",
        correction=Correction("chore", "[b]easy", "haiku"),
        effort="low",
        effort_estimate_usd=0.004,
        requested_model="[/red]\x1b[2J",
        decisions=(ROUTING,),
        usage=Usage(input=4, cache_write_5m=12_000, output=90),
        predicted_cache_read=11_000,
        miss=CacheMiss("tools_changed", "tools[3]", 11_000, 0.015),
        savings={"routing": 0.04, "cache_markers": -0.005},
    )
    book(tmp_path, [routed, call(id="abd", priced=False), call(id="abd456")])
    return lambda *args: CliRunner().invoke(main, ["explain", "--data-dir", str(tmp_path), *args])


def test_it_shows_the_options_the_reason_and_the_money(explain):
    output = " ".join(explain("abc123").output.split())
    for phrase in (
        "Class bugfix Rule by-class",
        r"Asked for [/red]\x1b[2J",
        "Routing: sonnet cheapest once the cold write is counted",
        "haiku ruled out below the class's tier",
        "sonnet (chosen) $0.030000 cold write $0.020000 later turns $0.010000",
        "opus $0.070000",
        "small $0.010000 below the floor",
        "Effort lowered to low",
        "Corrects an answer from haiku, of class chore, by the rule [b]easy",
        "Lower effort saved an estimated $0.004000. The estimate",
        "Cache read 0 (predicted 11,000)",
        "tools changed (tools[3]): 11,000 tokens, $0.015000 extra",
        "Saved $0.035000 cache markers -$0.005000",
    ):
        assert phrase in output


def test_json_has_every_field_even_at_its_default(explain):
    record = json.loads(explain("abc123", "--json").output)
    assert (record["outcome"], record["usage"]["cache_read"]) == ("ok", 0)
    assert record["decisions"][0]["options"][0]["usd"] is None
    assert record["savings"]["formats"] == 0
    assert record["saved_usd"] == pytest.approx(0.035)


@pytest.mark.parametrize(
    ("given", "found"), [("abc", "abc123"), (" ABC ", "abc123"), ("abd", "abd")]
)
def test_a_unique_prefix_or_a_whole_id_is_enough(explain, given, found):
    assert json.loads(explain(given, "--json").output)["id"] == found


def test_an_unpriced_call_shows_no_dollars(explain):
    output = explain("abd").output
    assert "Unpriced" in output
    assert "$" not in output


@pytest.mark.parametrize(
    ("given", "message"),
    [("ab", "such as abc123, abd, abd456"), ("%", "no call"), ("\udcff", "no call"), ("", "empty")],
    ids=ascii,
)
def test_an_id_that_names_no_single_call_is_explained(explain, given, message):
    result = explain(given)
    assert result.exit_code != 0
    assert message in result.stderr


def test_last_is_the_newest_request_however_many_keepalives_follow(tmp_path):
    def last():
        return CliRunner().invoke(main, ["explain", "last", "--json", "--data-dir", str(tmp_path)])

    book(tmp_path, [call(id="first", kind="keepalive")])
    assert "has no request yet" in last().output

    keepalives = [call(id=f"keepalive{n}", kind="keepalive") for n in range(150)]
    book(tmp_path, [call(id="z"), call(id="b"), *keepalives, call(id="c", outcome="retried")])
    assert json.loads(last().output)["id"] == "b"
