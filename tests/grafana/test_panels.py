"""Every panel's query, on real Prometheus servers with and without the recording rules."""

import asyncio
import calendar
import json
import math
import subprocess
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from string import Template

import aiohttp
import pytest

from proxy.cli.demo import DemoClock, staged, workload
from proxy.reporting.report import Report
from proxy.simulator import PlantedQuality, PlantedWorkload, Skill
from proxy.storage.store import open_books
from tests.support.agent import LOOKUP, Agent
from tests.support.gateway import running
from tests.support.outside import ROOT, program
from tests.support.prometheus import INTERVAL, Prometheus, free_port, scraping
from tests.support.team import ADMIN_TOKEN, HELD, HELLO, PROVIDER_KEY, Team

PANELS = {
    panel["title"]: panel
    for path in sorted((ROOT / "grafana" / "dashboards").glob("*.json"))
    for panel in json.loads(path.read_text())["panels"]
}
DAY = 86_400
STEP = 2
# With xdist's `--dist loadgroup`, one worker starts the servers.
pytestmark = pytest.mark.xdist_group("prometheus")


@dataclass
class Watched:
    prometheus: Prometheus
    without_rules: Prometheus
    start: float
    end: float
    exposition: bytes
    reports: dict
    limited_at: dict
    """When each server last saw the gateway with limits. Its gauges end with it."""
    limited_usd: float
    last_seen_at: dict
    """The same for the last gateway."""

    @property
    def billed(self):
        return self.reports["model"].billed

    @property
    def requests(self):
        return self.billed.totals.requests + self.reports["model"].subscription.totals.requests

    @property
    def estimated(self):
        return replace(self, prometheus=self.without_rules)

    def run(self, title, target, billing="tokenthrift"):
        """As Grafana would: with its variables filled in, at an instant or over the range."""
        variables = {
            "billing": billing,
            "__range": "3600s",
            "__interval": f"{STEP}s",
            "__rate_interval": f"{2 * STEP}s",
        }
        query = Template(target["expr"]).substitute(variables)
        is_gauge = title in ("Awaiting approval", "Budget used", "Spend against budgets")
        limited_at = self.limited_at[self.prometheus]
        if title in ("Shadow verdicts", "Adopting would save"):
            return self.prometheus.instant(query, self.last_seen_at[self.prometheus])
        if target["instant"]:
            return self.prometheus.instant(query, limited_at if is_gauge else self.end)
        if is_gauge:  # That gateway may have lived for less than a step.
            return self.prometheus.over_time(query, limited_at - STEP, limited_at, STEP)
        return self.prometheus.over_time(query, self.start, self.end + STEP, STEP)

    def shown(self, title, billing="tokenthrift"):
        """A panel's values by legend, each added up over time."""
        totals = {}
        for target in PANELS[title]["targets"]:
            for series in self.run(title, target, billing):
                legend = target["legendFormat"]
                name = series["metric"][legend[2:-2]] if legend.startswith("{{") else legend
                totals[name] = math.fsum(values_of(series))
        return totals


def values_of(series):
    return [float(value) for _, value in series.get("values") or [series["value"]]]


def seconds_into_month(moment):
    now = datetime.fromtimestamp(moment, UTC)
    return moment - datetime(now.year, now.month, 1, tzinfo=UTC).timestamp()


def on_subscription(step):
    headers = step.agent.headers | {"authorization": "Bearer sk-ant-oat-demo"}
    del headers["x-api-key"]
    return replace(step, agent=replace(step.agent, headers=headers))


async def caught_up(servers):
    times = await asyncio.gather(*(server.caught_up() for server in servers))
    return dict(zip(servers, times, strict=True))


async def ready_to_stop(servers):
    """Without the rules, a chart can lose what was counted in the step of a restart."""
    times = await caught_up(servers)
    await asyncio.sleep(STEP)
    return times


async def run_into_limits(folder, port, servers):
    """Behind the admin token, one key spends its budget and another meets a gate."""
    limits = {
        "budgets": {"plan": {"keys": "spender", "cap_usd": 0, "stop_usd": 1e-6}},
        "rate_limits": {"pace": {"requests_per_minute": 100}},
        "gates": {"review": {"keys": "deployer", "after_tool": "Bash"}},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HELD_KEY", PROVIDER_KEY)
        patch.setenv("HELD_TOKEN", ADMIN_TOKEN)
        async with running(folder, "observe") as rig:
            team = Team(rig, None, json.dumps(limits), database="", access=HELD, port=port)
            await team.restart()
            spender = await team.key("spender", "--team", "web")
            for headers in (spender, spender, None):
                await rig.post(HELLO, headers)
            # Without the rules, what is counted before the very first scrape may not show.
            await caught_up(servers)
            agent = Agent(rig, headers=await team.key("deployer"))
            await agent.say(LOOKUP, calls="Bash")
            await agent.give("done", status=402)
            await rig.server.protection.enforcer.publish()
            return await ready_to_stop(servers), rig.records[0].actual_usd


async def run_shadow(folder, port, servers):
    planted = PlantedWorkload("queue", {"opus": Skill(1.0), "haiku": Skill(1.0)})
    async with running(folder, "observe", responder=PlantedQuality([planted])) as rig:
        await rig.restart("extends: lossless\nshadow: {share: 1}\n", port=port)
        await rig.post(planted.request(0))
        await rig.server.gateway.shadow.finish()
        await ready_to_stop(servers)


async def run_gateways(folder, port, servers):
    """One after another on one ledger: a short run, a longer one, a holdout, and `observe`."""
    end = time.time()
    steps = workload(end)
    first_day = [step for step in steps if step.at < end - 2 * DAY]
    later = workload(end + 3 * DAY, seed=1)
    split = [step for step in later if step.at < end + DAY]
    observed = [step for step in workload(end + 4 * DAY, seed=2) if step.at < end + 2 * DAY]
    rules = folder / "rules.yaml"
    rules.write_text("extends: balanced\n")
    clock = DemoClock(steps[0].at)

    async with staged(folder / "data", clock, port=port) as stage:
        await caught_up(servers)
        await stage.play(first_day)
        await ready_to_stop(servers)
    async with staged(folder / "data", clock, str(rules), port) as stage:
        await stage.play(steps[len(first_day) :])
        rules.write_text("extends: no-such-preset\n")
        await servers[0].until("tokenthrift_rules_last_load_successful == 0")
        await ready_to_stop(servers)
    rules.write_text("extends: aggressive\nholdout: 0.5\n")
    async with staged(folder / "data", clock, str(rules), port) as stage:
        await stage.play(split)
        await ready_to_stop(servers)
    await run_shadow(folder, port, servers)
    rules.write_text("extends: observe\nlogins: {billing: subscription}\n")
    async with staged(folder / "data", clock, str(rules), port) as stage:
        await stage.play(
            on_subscription(step) if step.agent.params.get("stream") else step for step in observed
        )
        seen_at = await ready_to_stop(servers)
        async with aiohttp.request("GET", f"{stage.server.url}/metrics") as response:
            return await response.read(), seen_at


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    with (
        scraping(folder / "rules", port) as prometheus,
        scraping(folder / "plain", port, has_rules=False) as without_rules,
    ):
        servers = prometheus, without_rules
        limited_at, limited_usd = asyncio.run(run_into_limits(folder, port, servers))
        exposition, seen_at = asyncio.run(run_gateways(folder, port, servers))
        end = time.time()
        # Prometheus 2 counts a sample on the edge of two steps in both, so step between samples.
        spend = 'tokenthrift:counter:growth{counter="tokenthrift_spend_usd_total"}[1h]'
        first_sampled, _ = prometheus.instant(spend, end)[0]["values"][0]
        start = first_sampled - INTERVAL / 2
        with open_books(folder / "data") as books:
            groupings = ("model", "class", "client", "project", "team", "tier", "rule")
            reports = {by: Report.read(books, by=by, maps=True) for by in groupings}
        yield Watched(*servers, start, end, exposition, reports, limited_at, limited_usd, seen_at)


def same(expected):
    if isinstance(expected, dict):
        expected = {name: value for name, value in expected.items() if value}
    return pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("has_rules", [True, False])
def test_every_query_of_every_panel_has_data(watched, has_rules):
    watched = watched if has_rules else watched.estimated
    empty = [
        (title, target["legendFormat"])
        for title, panel in PANELS.items()
        for target in panel["targets"]
        if not any(
            math.isfinite(value)
            for series in watched.run(title, target)
            for value in values_of(series)
        )
    ]
    assert PANELS
    assert empty == []
    assert watched.shown("Totals") == {"Totals": has_rules}


def test_estimates_miss_no_project_and_are_exact_without_a_restart(watched):
    notional, estimated = watched.reports["model"].subscription.totals.actual_usd, watched.estimated
    assert estimated.shown("Spent", billing="tokenthrift_notional") == same({"Spent": notional})
    assert estimated.shown("Spend by project").keys() == watched.shown("Spend by project").keys()


@pytest.mark.parametrize(
    ("title", "field"),
    [
        ("Spent", "actual_usd"),
        ("Without the gateway", "baseline_usd"),
        ("Saved", "saved_usd"),
        ("Cost of misses", "miss_usd"),
        ("Keep-alive spend", "keepalive_usd"),
        ("Keep-alive return", "keepalive_return_usd"),
        ("Tokens saved", "tokens_saved"),
        ("Failed requests", "errors"),
        ("Retries", "retries"),
    ],
)
def test_headline_equals_the_ledger_across_restarts(watched, title, field):
    booked = getattr(watched.billed.totals, field)
    assert booked > 0
    assert watched.shown(title) == same({title: booked})


@pytest.mark.parametrize("by", ["model", "class", "client", "project", "team"])
def test_spend_by_group_equals_the_ledger(watched, by):
    groups = watched.reports[by].billed.groups
    booked = {name or "none": totals.actual_usd for name, totals in groups.items()}
    assert watched.shown(f"Spend by {by}") == same(booked)


def test_savings_equal_the_ledger(watched):
    totals = watched.billed.totals
    assert watched.shown("Savings by lever") == same(totals.by_lever)
    assert watched.shown("What a preset would have saved") == same(watched.billed.would_save)
    share = totals.saved_usd / totals.baseline_usd
    assert watched.shown("Saved, of baseline") == same({"Saved, of baseline": share})


def test_steps_of_a_chart_add_up_to_the_ledger(watched):
    totals = watched.billed.totals
    spend = {"spent": totals.actual_usd, "without the gateway": totals.baseline_usd}
    keepalives = {"return": totals.keepalive_return_usd, "spend": -totals.keepalive_usd}
    assert watched.shown("Spend against baseline") == same(spend)
    assert watched.shown("Savings over time") == same(totals.by_lever)
    assert watched.shown("Keep-alive spend against return") == same(keepalives)


def test_cache_figures_equal_the_ledger(watched):
    report = watched.reports["model"]
    both = (report.billed.totals, report.subscription.totals)
    hit_ratio = sum(t.cache_read_tokens for t in both) / sum(t.prompt_tokens for t in both)
    misses = {}
    for miss in report.billed.misses:
        misses[miss.cause] = misses.get(miss.cause, 0) + miss.usd
    assert watched.shown("Hit ratio") == same({"Hit ratio": hit_ratio})
    assert watched.shown("Misses by cause") == same(misses)
    assert watched.shown("Tokens saved by format") == same(report.billed.tokens_saved)


def test_context_figures_equal_the_ledger(watched):
    report = watched.reports["model"]
    context, both = report.billed.context, (report.billed.context, report.subscription.context)
    debt = {"file": context.debt.file_usd, "text": context.debt.text_usd}
    errors = {"before": context.before, "after": context.after}
    errors = {side: work.errors / work.calls for side, work in errors.items()}
    unused = {project.project: project.never_called_usd for project in context.projects}
    assert all(debt.values())
    assert watched.shown("Context debt by kind") == same(debt)
    assert watched.shown("Compaction: tool error rate") == same(errors)
    assert watched.shown("Never called, by project")["storefront"] == same(unused["storefront"])
    tokens = watched.shown("Where prompt tokens go")
    assert tokens["repeats"] == sum(each.prompt_tokens.repeats for each in both)


@pytest.mark.parametrize("title", ["Requests", "Tier mix", "Rule hits"])
def test_every_request_is_counted_once(watched, title):
    assert sum(watched.shown(title).values()) == watched.requests


def test_one_bad_edit_and_one_overload_show(watched):
    assert watched.shown("Failed reloads") == {"Failed reloads": 1}
    assert watched.shown("Upstream errors") == {"529": 2}


def test_limits_and_denials_show(watched):
    assert watched.shown("Awaiting approval") == {"Awaiting approval": 1}
    assert watched.shown("Budget used") == same({"plan": watched.limited_usd / 1e-6})
    assert watched.shown("What the limits did") == {"cap": 1, "stop": 1, "pause": 1}
    assert watched.shown("Access denied") == {"key": 1}


def test_subscription_dollars_are_shown_apart(watched):
    notional = watched.reports["model"].subscription.totals.actual_usd
    assert notional > 0
    assert watched.shown("Spent", billing="tokenthrift_notional") == same({"Spent": notional})


def test_projection_takes_a_first_busy_minute_for_a_day(watched):
    now, spent = datetime.fromtimestamp(watched.end, UTC), watched.billed.totals.actual_usd
    days_left = calendar.monthrange(now.year, now.month)[1] - seconds_into_month(watched.end) / DAY
    (projection,) = watched.shown("Month's projection").values()
    assert projection == pytest.approx(spent * (1 + days_left), rel=1e-4)


def test_promtool_accepts_the_metrics(watched):
    command = [program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=watched.exposition, capture_output=True)
    assert b"tokenthrift_spend_usd_total" in watched.exposition
    assert checked.returncode == 0, checked.stderr
