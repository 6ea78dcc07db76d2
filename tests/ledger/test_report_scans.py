"""`report` with several groupings, filters and `--calls`, which read the calls one by one."""

import csv
import errno
import io
import json
import random
import time
from collections import Counter

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.ledger.observation import Observation, Parts
from proxy.ledger.record import CacheMiss, Usage
from proxy.ledger.totals import FIGURES
from tests.support.ledger import NOON, book, call
from tests.support.postgres import database_url, postgres  # noqa: F401

DAY = 86_400


def run(folder, *options, command=("report",), status=0):
    done = CliRunner().invoke(main, [*command, "--data-dir", str(folder), *options])
    assert done.exit_code == status, (done.output, done.exception)
    return done


def figures(folder, *options):
    return json.loads(run(folder, "--json", *options).stdout)


def rows(folder, *options):
    return list(csv.DictReader(io.StringIO(run(folder, "--csv", *options).stdout)))


def text(folder, *options):
    return " ".join(run(folder, *options).stdout.split())


def traffic():
    """Amounts are binary fractions, so sums are exact in any order. Many calls share a time."""
    rng = random.Random(16)
    return [
        call(
            rng.randrange(64) / 64,
            at=NOON + rng.randrange(6) * DAY / 2,
            kind=rng.choice(["request", "request", "keepalive", "shadow"]),
            outcome=rng.choice(["ok", "ok", "error", "retried"]),
            project=rng.choice(["shop", "a,b=c", ""]),
            model=rng.choice(["small", "large"]),
            priced_as=rng.choice(["", "", "large"]),
            subscription=rng.random() < 0.2,
            savings={rng.choice(["routing", "novel"]): rng.randrange(-8, 64) / 64},
            usage=Usage(input=rng.randrange(1, 99), output=3),
            miss=rng.choice([None, CacheMiss("system_changed", "system[1]", 10, 0.5)]),
            context=Observation(128, Parts(repeats=rng.randrange(128))),
        )
        for _ in range(300)
    ]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("proxy.storage.books._CALLS_AT_ONCE", 17)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    folder, calls = tmp_path_factory.mktemp("ledger"), traffic()
    book(folder, calls[:270], calls[270:])
    return folder, calls


def test_each_combination_has_a_row_and_each_grouping_a_column(ledger):
    folder, calls = ledger
    spent = Counter()
    for each in calls:
        spent[each.project, each.model, "subscription" if each.subscription else "api"] += (
            each.actual_usd
        )
    listed = rows(folder, "--by", "project,model")
    assert list(listed[0])[:3] == ["project", "model", "billing"]
    assert {tuple(row.values())[:3]: float(row["actual_usd"]) for row in listed} == spent
    assert rows(folder, "--by", "Project", "--by", "model, project") == listed

    report = figures(folder, "--by", "project,model")
    dearest = max((key for key in spent if key[2] == "api"), key=spent.get)
    assert report["by"] == "project,model"
    assert report["groups"][0]["keys"] == {"project": dearest[0], "model": dearest[1]}
    assert "Project Model Requests" in text(folder, "--by", "project,model")


def test_days_are_in_order_and_equal_those_of_one_grouping(ledger):
    folder, _ = ledger
    days = Counter()
    for group in figures(folder, "--by", "model,day")["groups"]:
        days[group["keys"]["day"]] += group["saved_usd"]
    alone = figures(folder, "--by", "day")["groups"]
    assert list(days.items()) == [(group["key"], group["saved_usd"]) for group in alone]


def test_a_filtered_report_is_that_of_a_ledger_with_only_those_calls(ledger, tmp_path):
    folder, calls = ledger
    book(tmp_path, [c for c in calls if c.project in ("a,b=c", "") and c.model == "small"])
    where = ["--where", "project=a,b=c", "--where", "project=", "--where", "Model=small"]
    options = ["--by", "project", "--since", "2026-12-11"]
    filtered = figures(folder, *where, *options)
    assert filtered.pop("where") == {"project": ["a,b=c", ""], "model": ["small"]}
    for account in (filtered, filtered["subscription"]):
        assert account.pop("pruned")["actual_usd"] == 0
        assert account["miss_causes"] and account["context"]["requests"]
    assert filtered == figures(tmp_path, *options)
    assert "whose project is a,b=c or (none), and model is small." in text(folder, *where)
    assert "No billed calls match" in text(folder, "--where", "project=[/b]")


@pytest.mark.parametrize(
    "options", [[], ["--where", "kind=shadow"], ["--since", "2026-12-11", "--until", "2026-12-11"]]
)
def test_the_calls_add_up_to_the_report(ledger, options):
    folder, _ = ledger
    listed, groups = rows(folder, "--calls", *options), rows(folder, "--by", "tier", *options)
    assert len(groups) == 2
    for group in groups:
        mine = [row for row in listed if row["billing"] == group["billing"]]
        for name in (*FIGURES, "novel_usd", "estimated", "estimated_usd"):
            assert sum(float(row[name]) for row in mine) == float(group[name])
    as_json = figures(folder, "--calls", *options)["calls"]
    assert [{name: str(value) for name, value in row.items()} for row in as_json] == listed


def test_every_call_is_listed_once_and_oldest_first_on_postgresql_too(ledger, database_url):  # noqa: F811
    folder, calls = ledger
    book(folder, calls, url=database_url)
    listed = rows(folder, "--calls")
    assert [row["id"] for row in listed] == [c.id for c in sorted(calls, key=lambda c: c.at)]
    assert listed[0]["at"] == "2026-12-10T12:00:00.000Z"
    assert rows(folder, "--calls", "--database", database_url) == listed


def test_a_full_disk_for_the_output_is_not_blamed_on_the_ledger(ledger, monkeypatch):
    def write(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("click.echo", write)
    assert "cannot write the calls: No space" in run(ledger[0], "--calls", status=1).stderr


def test_pruned_calls_are_owned_up_to(tmp_path, monkeypatch):
    old = [call(4.0, at=NOON - 200 * DAY, project="shop") for _ in range(2)]
    book(tmp_path, [*old, call(1.0, project="shop", model="small")])
    monkeypatch.setattr(time, "time", lambda: NOON)
    run(tmp_path, "--keep-days", "90", command=("database", "prune"))
    note = "pruned 2 billed calls of this period, costing $8.00"

    split = rows(tmp_path, "--by", "project,model")
    assert {row["project"]: row["actual_usd"] for row in split} == {
        "shop": "1.0",
        "(pruned)": "8.0",
    }
    filtered = figures(tmp_path, "--where", "project=shop")
    assert (filtered["actual_usd"], filtered["pruned"]["actual_usd"]) == (1, 8)
    assert figures(tmp_path, "--calls")["pruned"]["api"]["requests"] == 2
    assert note in text(tmp_path, "--where", "project=shop")
    assert note in run(tmp_path, "--where", "project=shop", "--csv").stderr
    assert note in run(tmp_path, "--calls").stderr
    assert "pruned" not in run(tmp_path, "--calls", "--since", "30d").stderr


def test_a_clients_text_stays_text_in_every_column(tmp_path):
    names = {"project": "=1+1", "workload": 'a,"b"\n\x1b[2J\x7f', "requested_model": "@日本"}
    book(tmp_path, [call(1.0, savings={"routing": -0.5}, **names)])
    for options in (["--calls"], ["--by", ",".join(names)]):
        (row,) = rows(tmp_path, *options)
        assert (row["project"], row["requested_model"]) == ("'=1+1", "'@日本")
        assert row["workload"].isprintable()
        assert row["saved_usd"] == "-0.5"
    assert figures(tmp_path, "--calls")["calls"][0].items() >= names.items()
    assert figures(tmp_path, "--calls", "--where", "team=none")["calls"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "project,modle"], "'modle' is not one of"),
        (["--where", "project"], "Write FIELD=VALUE"),
        (["--where", "colour=red"], "cannot read 'colour=red'"),
        (["--where", "day=2026-12-10"], "use --since and --until"),
        (["--calls", "--by", "model"], "takes no --by"),
        (["--where", "team=a", "--context"], "cannot be filtered"),
    ],
)
def test_bad_options_are_explained(tmp_path, options, message):
    assert message in run(tmp_path, *options, status=2).stderr
