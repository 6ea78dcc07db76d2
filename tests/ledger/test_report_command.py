import csv
import io
import json
import os
import time

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.ledger.record import LEVERS, CacheMiss, Correction, Usage
from tests.support.ledger import book, call, utc


def report(folder, *options):
    return CliRunner().invoke(main, ["report", "--data-dir", str(folder), *options])


def figures(folder, *options):
    return json.loads(report(folder, "--json", *options).stdout)


@pytest.fixture
def mixed(tmp_path):
    records = [
        call(
            2.0,
            model="small",
            savings={"routing": 6.0, "formats": 0.5},
            tokens_saved={"toon": 1200},
            keepalive_return_usd=0.75,
            usage=Usage(input=100, cache_read=300, output=7),
        ),
        call(0.25, model="large", kind="keepalive", savings={"cache_lifetime": -0.25}),
        call(model="small", outcome="retried", status=400),
        call(model="large", outcome="error", status=529),
        call(1.0, model="large", outcome="incomplete", would_save={"balanced": 0.4}),
        call(model="novel", priced=False),
        call(4.0, model="large", miss=CacheMiss("system_changed", "system[2]", 9000, 3.5)),
        call(100.0, model="large", subscription=True, savings={"routing": 50.0}),
    ]
    book(tmp_path, records)
    return tmp_path


def test_each_kind_of_call_is_counted_as_what_it_is(mixed):
    expected = {
        "requests": 5,
        "keepalives": 1,
        "retries": 1,
        "errors": 1,
        "incomplete": 1,
        "unpriced": 1,
        "actual_usd": 7.25,
        "baseline_usd": 13.5,
        "saved_usd": 6.25,
        "by_lever": dict.fromkeys(LEVERS, 0)
        | {"cache_lifetime": -0.25, "formats": 0.5, "routing": 6},
        "keepalive_usd": 0.25,
        "keepalive_return_usd": 0.75,
        "cache_read_tokens": 300,
        "tokens_saved_by_format": {"toon": 1200},
        "would_save": {"balanced": 0.4},
        "miss_causes": [
            {
                "cause": "system_changed",
                "where": "system[2]",
                "calls": 1,
                "tokens": 9000,
                "usd": 3.5,
            }
        ],
    }
    result = figures(mixed)
    assert {name: result[name] for name in expected} == expected
    assert [group["key"] for group in result["groups"]] == ["large", "small", "novel"]
    assert (result["subscription"]["requests"], result["subscription"]["saved_usd"]) == (1, 50)
    assert "same work gets done" in result["assumption"]


def test_the_table_shows_losses_caveats_and_subscriptions_apart(mixed):
    billed, notional = " ".join(report(mixed).output.split()).split("Subscription traffic")
    for phrase in (
        "UTC",
        "Saved $6.25 46.3%",
        "cache lifetime -$0.25",
        "5 requests, of which 1 failed",
        "1 keep-alive cost $0.2500 and spared $0.7500",
        "1 call refused and retried",
        "1 incomplete call",
        "novel 1 - unpriced",
        "system changed system[2] 1 9,000 $3.50",
        "balanced $0.4000",
    ):
        assert phrase in billed
    assert "Notional spend $100.00" in notional
    assert "same work gets done" in notional


def test_csv_rows_add_up_to_the_report(mixed):
    result = report(mixed, "--csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert sum(float(row["actual_usd"]) for row in rows if row["billing"] == "api") == 7.25
    assert [row["model"] for row in rows if row["billing"] == "subscription"] == ["large"]
    assert "same work gets done" in result.stderr


def test_unchanged_traffic_saves_exactly_nothing_and_dollars_are_unrounded(tmp_path):
    book(tmp_path, [call(1e-7 / 3) for _ in range(300)], [call(1e-7 / 3)])
    result = figures(tmp_path)
    assert result["saved_usd"] == 0
    assert result["actual_usd"] == result["baseline_usd"] == pytest.approx(301e-7 / 3, rel=1e-9)


def test_an_empty_ledger_reports_zeroes(tmp_path):
    book(tmp_path)
    assert figures(tmp_path)["by_lever"] == dict.fromkeys(LEVERS, 0)
    assert "No billed calls" in report(tmp_path).output


def test_the_table_sums_up_the_groups_it_leaves_out(tmp_path):
    book(tmp_path, [call(n + 1.0, conversation=f"talk-{n}") for n in range(23)])
    assert "(all others) 3 $6.00" in " ".join(
        report(tmp_path, "--by", "conversation").output.split()
    )
    assert len(figures(tmp_path, "--by", "conversation")["groups"]) == 23


def test_a_long_table_of_hours_keeps_the_latest(tmp_path):
    book(tmp_path, [call(1.0, at=utc("2026-12-01T00:30") + n * 3600) for n in range(102)])
    output = " ".join(report(tmp_path, "--by", "hour").output.split())
    assert "2026-12-01T01:00" not in output
    assert "2026-12-05T05:00:00Z 1 $1.00 $1.00 $0.00 (all earlier) 2 $2.00" in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--since", "2026-12"], "bcde"),
        (["--since", "2026-11", "--until", "2026-11"], "a"),
        (["--until", "2026-12"], "abcde"),
        (["--until", "2026-12-09"], "abc"),
        (["--since", "Today"], "de"),
        (["--since", "yesterday", "--until", "yesterday"], "c"),
        (["--since", "7d"], "cde"),
        (["--since", "90m"], "e"),
        (["--until", "2026-12-10 11:00"], "abcd"),
        (["--since", "2026-12-10T13:00+02:00"], "e"),
        (["--since", "0001-01-01"], "abcde"),
    ],
)
def test_periods_are_utc_and_exact_at_their_edges(tmp_path, monkeypatch, options, expected):
    times = ["11-30T23:59:59.9", "12-01T00:00", "12-09T23:59:59.9", "12-10T00:00", "12-10T11:00"]
    named = zip("abcde", times, strict=True)
    book(tmp_path, [call(at=utc(f"2026-{at}"), project=name) for name, at in named])
    monkeypatch.setattr(time, "time", lambda: utc("2026-12-10T12:00"))
    groups = figures(tmp_path, "--by", "project", *options)["groups"]
    assert "".join(group["key"] for group in groups) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "01/02/2026"], "cannot read '01/02/2026'"),
        (["--since", "2026-13"], "cannot read '2026-13'"),
        (["--since", "999999w"], "cannot read"),
        (["--since", "2026-12-02", "--until", "2026-12-01"], "the period is empty"),
        (["--json", "--csv"], "choose one"),
    ],
)
def test_bad_options_are_explained(tmp_path, options, message):
    result = report(tmp_path, *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_folder_without_a_ledger_is_named_and_left_alone(tmp_path):
    for folder in (tmp_path, tmp_path / "typo"):
        result = report(folder)
        assert result.exit_code == 1
        assert f"no ledger in {folder}" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_ledger_in_a_read_only_folder_is_read_without_side_files(mixed, monkeypatch):
    access = os.access  # root may write anywhere, so a file mode would not do
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    before = set(mixed.iterdir())
    assert figures(mixed)["requests"] == 5
    assert set(mixed.iterdir()) == before


def test_a_clients_text_stays_text(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1"]
    others = ["[/bold]:smile:", "\x1b[2J\x9b", "\t=1", 'a,"b"\n=c', "a;=1", "日本🙂"]
    book(tmp_path, [call(1.0, project=name) for name in formulas + others])
    table, as_json, as_csv = (
        report(tmp_path, "--by", "project", *form).stdout for form in ([], ["--json"], ["--csv"])
    )
    assert not set("\x1b\x9b") & set(table + as_json + as_csv)
    assert "[/bold]:smile:" in table
    assert {group["key"] for group in json.loads(as_json)["groups"]} == {*formulas, *others}
    cells = {row["project"] for row in csv.DictReader(io.StringIO(as_csv))}
    assert cells >= {f"'{formula}" for formula in formulas} | {r"\t=1", r'a,"b"\n=c', "日本🙂"}
    assert '"a;=1"' in as_csv


@pytest.mark.parametrize("copies", [1, 100], ids=["waiting", "rolled up"])
def test_corrections_are_counted_and_the_effort_estimate_stays_apart(tmp_path, copies):
    chore, code = Correction("chore", "[b]my rule", "haiku"), Correction("code", "class:code", "")
    lowered = {"effort": "low", "effort_estimate_usd": 0.5}
    kinds = [
        {"correction": code},
        {"correction": chore},
        {"correction": chore, **lowered},
        {"correction": chore, "effort": "low", "outcome": "retried"},
        {"subscription": True, **lowered},
    ]
    book(tmp_path, [call(1.0, **kind) for kind in kinds * copies])

    found, text = figures(tmp_path), " ".join(report(tmp_path).stdout.split())

    assert found["corrections"] == [
        {"class": "chore", "rule": "[b]my rule", "tier": "haiku", "count": 2 * copies},
        {"class": "code", "rule": "class:code", "tier": "", "count": copies},
    ]
    for account in (found, found["subscription"]):
        estimate = account["effort_estimate"]
        assert (estimate["requests"], estimate["usd"]) == (copies, copies / 2)
        assert account["saved_usd"] == 0 and not any(account["by_lever"].values())
    assert f"chore [b]my rule haiku {2 * copies}" in text
    assert "at lower effort, which saved an estimated $" in text and estimate["source"] in text


def test_only_the_default_table_leaves_out_lines_worth_under_a_cent(tmp_path):
    slight = {
        "savings": {"formats": 0.001},
        "tokens_saved": {"toon": 9},
        "would_save": {"lossless": 0.002},
        "miss": CacheMiss("tools_changed", "tools[1]", 10, 0.003),
        "effort": "low",
        "effort_estimate_usd": 0.001,
    }
    records = [
        call(5.0, model="large", savings={"routing": 1.0, "trimming": -0.01}),
        call(0.002, model="tiny", outcome="incomplete", **slight),
        call(0.001, model="large", kind="keepalive"),
        call(model="novel", priced=False),
        call(2.0, model="tried", kind="shadow", usage=Usage(input=5)),
    ]
    book(tmp_path, records)
    brief, whole, asked = (
        " ".join(report(tmp_path, *options).stdout.split())
        for options in ([], ["--all"], ["--by", "model"])
    )
    small = ("formats", "markers", "tiny", "keep-alive", "toon", "lossless", "tools[1]", "effort")
    assert [(word in brief, word in whole) for word in small] == [(False, True)] * len(small)
    for phrase in ("Spent $7.0030", "trimming -$0.01", "1 incomplete", "novel", "tried 0 $2.00"):
        assert phrase in brief
    assert "--all" in brief and "--all" not in whole
    assert "tiny" in asked and "tiny" in report(tmp_path, "--csv").stdout
    assert figures(tmp_path)["by_lever"]["formats"] == 0.001
