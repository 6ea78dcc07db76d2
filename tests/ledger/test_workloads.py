import csv
import io
import json

import pytest
from click.testing import CliRunner

from proxy.cli.commands.report import command
from proxy.ledger.period import HOUR
from proxy.reporting.metrics.calls import Metrics
from proxy.storage import rollups
from tests.page.harness import ledger_page
from tests.support.ledger import NOON, book, call

OTHERS = "(all others)"


def report(folder, *options):
    result = CliRunner().invoke(command, ["--data-dir", str(folder), "--by", "workload", *options])
    assert result.exit_code == 0, result.output
    return result.stdout


def groups(folder):
    return {group["key"]: group for group in json.loads(report(folder, "--json"))["groups"]}


def one_offs(numbers, usd=1.0, **fields):
    return [call(usd, workload=f"once-{n}", conversation=f"c{n}", **fields) for n in numbers]


def test_a_report_is_bounded_adds_up_and_keeps_a_cheap_recurring_job(tmp_path):
    book(tmp_path, one_offs(range(300)), [call(0.01, workload="nightly") for _ in range(3)])
    found = groups(tmp_path)
    assert len(found) == 201 and found["nightly"]["requests"] == 3
    assert (found[OTHERS]["requests"], found[OTHERS]["actual_usd"]) == (101, pytest.approx(101))
    table = report(tmp_path)
    assert "nightly" in table and table.count(OTHERS) == 1


def test_calls_that_were_rolled_up_without_workloads_have_an_empty_name(tmp_path, monkeypatch):
    entries = rollups._entries
    with monkeypatch.context() as earlier:
        earlier.setattr(
            rollups, "_entries", lambda r: (e for e in entries(r) if e[0] != "workload")
        )
        book(tmp_path, [call(1.0) for _ in range(rollups.BATCH)])
    book(tmp_path, [call(2.0, workload="new"), call(1.0)])
    spent = {name: group["actual_usd"] for name, group in groups(tmp_path).items()}
    assert spent == {"": rollups.BATCH + 1, "new": 2}


def labels(metrics):
    prefix = 'tokenthrift_workload_spend_usd_total{workload="'
    lines = [line for line in metrics.render()[0].decode().splitlines() if line.startswith(prefix)]
    pairs = (line.removeprefix(prefix).rsplit('"} ', 1) for line in lines)
    return {name: float(usd) for name, usd in pairs}


def test_one_offs_leave_labels_for_recurring_jobs():
    metrics = Metrics([], [])
    late = [call(1.0, workload="late", conversation=str(n)) for n in range(3)]
    for record in [*one_offs([*range(300)] * 2), *late, *one_offs(range(300, 600))]:
        metrics.observe(record)
    found = labels(metrics)
    assert (len(found), found["late"], sum(found.values())) == (53, 2, 903)


def test_only_an_idle_label_makes_way():
    metrics = Metrics([], [])

    def recur(name, at):
        for conversation in "ab":
            metrics.observe(call(1.0, workload=name, conversation=conversation, at=at))

    for number in range(101):
        recur(f"job-{number}", NOON)
    assert len(labels(metrics)) == 102 and "job-100" not in labels(metrics)
    recur("job-0", NOON + HOUR)
    recur("job-100", NOON + HOUR)
    found = labels(metrics)
    assert len(found) == 102 and {"job-0", "job-100"} <= set(found) and "job-1" not in found


async def test_the_page_describes_each_workload_by_its_last_request(tmp_path):
    about = {"workload": "w1-0123456789ab", "client": "aider", "requested_model": "opus-x"}
    async with ledger_page(tmp_path) as site:
        await site.book(
            call(1.0, **about, task_class="lookup", at=NOON - HOUR),
            call(1.0, **about, task_class="extract", at=NOON + 60),
            call(1.0, **about, kind="keepalive", at=NOON + 120),
            *one_offs(range(rollups.BATCH), 0.5, at=NOON + 180),
        )
        page = await site.page()
    assert len(page.named("workload-")) == 12
    assert "w1-0123456789ab aider · opus-x · extract 10 Dec 12:01 2 $3.00" in page.text
    assert "All others 245 $122.50" in page.text


async def test_a_name_stays_text(tmp_path):
    name = '=1+1"><script>\\\x1b'
    record = call(1.0, workload=name)
    async with ledger_page(tmp_path) as site:
        await site.book(record)
        page = await site.page()
    assert "<script>" not in page.html and '=1+1"><script>' in page.text
    cell = next(csv.DictReader(io.StringIO(report(tmp_path, "--csv"))))["workload"]
    assert cell.startswith("'=1+1") and cell.isprintable()
    metrics = Metrics([], [])
    metrics.observe(record)
    assert [label.isprintable() for label, usd in labels(metrics).items() if usd] == [True]
