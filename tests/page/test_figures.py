"""The page, `report` and `/metrics` tell one story."""

import json
import time

import aiohttp
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from proxy.cli.commands.report import command as report_command
from proxy.cli.demo import DemoClock, staged, workload
from proxy.ledger.record import LEVERS
from tests.page.harness import Page
from tests.support.ledger import NOON, call

HEADLINES = ("requests", "actual_usd", "baseline_usd", "saved_usd")


def report(folder, *options):
    result = CliRunner().invoke(report_command, ["--data-dir", str(folder), "--json", *options])
    return json.loads(result.output)


def figures_of(account):
    return {name: account[name] for name in HEADLINES} | account["by_lever"]


def figures_in_metrics(text):
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def total(name, **labels):
        named = [s for s in samples if s.name == f"tokenthrift_{name}_total"]
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    return {
        "requests": total("requests", billing="api"),
        "actual_usd": total("spend_usd"),
        "baseline_usd": total("baseline_usd"),
        "saved_usd": total("savings_gains_usd") - total("savings_losses_usd"),
    } | {
        lever: total("savings_gains_usd", lever=lever) - total("savings_losses_usd", lever=lever)
        for lever in LEVERS
    }


async def test_the_page_equals_the_report_and_the_metrics_under_demo_traffic(tmp_path):
    steps = workload(time.time())[:80]
    async with staged(tmp_path, DemoClock(steps[0].at)) as stage, aiohttp.ClientSession() as http:
        await stage.play(steps)
        await stage.server.gateway.aclose()  # Waits for the last calls to be booked.
        page = Page(await (await http.get(stage.server.url)).text())
        metrics = await (await http.get(f"{stage.server.url}/metrics")).text()
        dearest = page.named("conversation-")[0]
        timeline = await http.get(stage.server.url, params={"conversation": dearest})
        timeline = Page(await timeline.text())

    reported = report(tmp_path, "--by", "conversation")
    assert page.figures["requests"] == len(steps)
    assert page.figures["actual_usd"] == pytest.approx(stage.simulator.total_usd)
    assert page.figures == figures_of(reported)
    assert page.figures == pytest.approx(figures_in_metrics(metrics))
    for name in ("actual_usd", "baseline_usd", "saved_usd", *LEVERS):
        read_off = float(page.shown[name].replace("$", ""))
        assert read_off == pytest.approx(page.figures[name], abs=0.005)
    first = reported["groups"][0]
    assert dearest == first["key"]
    assert timeline.figures == pytest.approx({name: first[name] for name in HEADLINES})


async def test_a_period_means_what_it_means_to_report(site, tmp_path):
    await site.book(
        *(call(day + 1.0, at=NOON - day * 86400, savings={"formats": 0.5}) for day in range(9))
    )
    page = await site.page(since="2026-12-04", until="2026-12-06")

    assert page.figures["requests"] == 3
    assert page.figures == figures_of(
        report(tmp_path, "--since", "2026-12-04", "--until", "2026-12-06")
    )


async def test_subscription_dollars_are_apart_and_notional(site, tmp_path):
    await site.book(call(2.0), call(50.0, subscription=True, savings={"routing": 7.0}))
    billed, notional = await site.page(), await site.page(billing="subscription")

    assert billed.figures == figures_of(report(tmp_path))
    assert "Subscription traffic is counted apart: 1 request, $50.00 notional" in billed.text
    assert notional.figures == figures_of(report(tmp_path)["subscription"])
    assert "These dollars are notional" in notional.text
    assert "These dollars are notional" not in billed.text
