"""A Claude that the catalogue lacks: its levers, its estimated dollars, and repricing them."""

import asyncio
import csv
import io
import json
from contextlib import aclosing
from functools import partial

import pytest

from proxy.accounting.repricing import repriced
from proxy.ledger.record import Usage
from proxy.ledger.totals import GROUPINGS, OTHER_WORKLOADS
from proxy.simulator import Reply
from proxy.simulator.models import Model, Prices
from proxy.storage import workloads
from proxy.storage.repricing import reprice
from proxy.storage.store import open_database
from routing_rules.catalogue import Catalogue
from tests.support.agent import DESIGN, LOOKUP, Agent, markers_in, pin, results_in, rules, table
from tests.support.books import command, report
from tests.support.gateway import OPUS, running
from tests.support.ledger import book, call
from tests.support.team import PASSING, start_team  # noqa: F401

NEW = "claude-opus-6"
RELEASED = {"extra_models": [Model(NEW, Prices(6, 50, 0.15))]}
KNOWN = {NEW: {"like": OPUS, "prices": {"input": 6, "output": 50, "cache_read": 0.15}}}


async def work(rig, model=NEW):
    agent = Agent(rig, model=model)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table(), calls="list_orders")
    await agent.give(table(start=40), reply=Reply(usage={"inference_geo": "us"}))
    return agent


async def test_it_gets_markers_and_formats_and_nothing_that_rests_on_a_guess(tmp_path):
    async with running(tmp_path, "aggressive", **RELEASED) as rig:
        agent = await work(rig)
        assert agent.read and set(markers_in(agent.sent).values()) == {"5m"}
        assert table() not in results_in(agent.sent)
        await agent.say(LOOKUP + " +haiku")
        await Agent(rig, model=NEW).say(LOOKUP, headers=pin("haiku"))
        await rig.idle(4000)
        assert {call.model for call in rig.simulator.calls} == {NEW}
        assert not rig.keepalives and not rig.refusals


async def test_its_dollars_are_its_familys_and_are_marked_wherever_they_show(tmp_path):
    async with running(tmp_path, rules("lossless", cache={"ttl": "client"}), **RELEASED) as rig:
        agent = await work(rig)
        estimate = rig.total("actual_usd")
        await work(rig, OPUS)
        assert rig.total("actual_usd") == pytest.approx(2 * estimate, rel=0.01)

        async def shown(*arguments):
            return (await command(*arguments, data_dir=rig.data_dir)).stdout

        figures = await report(rig.data_dir)
        assert (figures["estimated"], figures["estimated_usd"]) == (3, pytest.approx(estimate))
        rows = csv.DictReader(io.StringIO(await shown("report", "--csv")))
        assert {row["model"]: row["estimated"] for row in rows} == {NEW: "3", OPUS: "0"}
        text = await shown("report")
        assert f"{NEW} (estimate)" in text and "of the spend is an estimate" in text
        assert f"an estimate, at the prices of {OPUS}" in await shown("explain", agent.record.id)
        for path in ("/", f"/?conversation={agent.record.conversation}"):
            page = (await rig.get(path)).raw
            assert b"of the spend is an estimate" in page and b">estimate<" in page
        assert await rig.metric("estimated_calls_total") == 3


async def test_its_estimate_counts_against_a_budget(tmp_path):
    budget = {"all": {"per": "gateway", "period": "day", "stop_usd": 1}}
    async with running(tmp_path, rules(budgets=budget), **RELEASED) as rig:
        await Agent(rig, model=NEW).say(DESIGN, reply=Reply(output_tokens=51_000))
        refusal = await rig.post(Agent(rig).body | {"messages": [{"role": "user", "content": "?"}]})
        assert b"budget" in refusal.raw and len(rig.simulator.calls) == 1


async def test_repriced_calls_are_as_if_the_price_had_been_known(start_team, url, tmp_path):  # noqa: F811
    (known := tmp_path / "known.yaml").write_text(rules("lossless", models=KNOWN))
    cache = {"ttl": "client", "keepalive": {"enabled": False}}
    team = await start_team(rules("lossless", cache=cache), url, PASSING, **RELEASED)
    await work(team.rig)
    await team.cli("database", "prune", "--keep-days", "1")  # It rolls up those calls.
    await work(team.rig)
    assert "repriced: 0\nStill estimated: 6." in await team.cli("database", "reprice")

    said = [await team.cli("database", "reprice", "--rules", str(known)) for _ in range(2)]
    assert said[0].startswith("Calls repriced: 6, from $") and said[1] == "Calls repriced: 0\n"

    other = await start_team(rules("lossless", cache=cache, models=KNOWN), "", PASSING, **RELEASED)
    for _ in range(2):
        await work(other.rig)
    due = await other.json("report")
    assert due["actual_usd"] == pytest.approx(other.rig.simulator.total_usd)
    for by in ("model", "day", "workload"):
        [group] = (await team.json("report", "--by", by))["groups"]
        assert group["actual_usd"] == pytest.approx(team.rig.simulator.total_usd)
        assert group["by_lever"] == pytest.approx(due["by_lever"], rel=0.05)
        assert (group["requests"], group["estimated"], group["estimated_usd"]) == (6, 0, 0)


async def test_calls_booked_with_no_price_are_repriced_once_by_runs_side_by_side(
    url, tmp_path, monkeypatch
):
    monkeypatch.setattr(workloads, "MOST_IN_A_DAY", 10)
    monkeypatch.setattr(workloads, "KEPT_OF_A_FULL_DAY", 5)
    million = {"priced": False, "usage": Usage(input=10**6)}
    calls = [call(model=NEW, workload=f"w{n}", **million) for n in range(300)]
    others = [call(model="mystery", **million), call(7.0, model=NEW, usage=Usage(input=10**6))]
    await asyncio.to_thread(book, tmp_path, calls, others, url=url)
    place = {"data_dir": tmp_path, "url": url}

    async def run():
        async with aclosing(open_database(tmp_path, url)) as database:
            return await reprice(database, partial(repriced, catalogue=Catalogue()))

    runs = await asyncio.gather(run(), run())
    assert sum(each.calls for each in runs) == 300
    assert {(each.estimated, each.unpriced) for each in runs} == {(300, 1)}
    for by in GROUPINGS:
        figures = json.loads((await command("report", "--json", "--by", by, **place)).stdout)
        for name, due in {"actual_usd": 1207, "estimated": 300, "unpriced": 1}.items():
            assert figures[name] == sum(g[name] for g in figures["groups"]) == pytest.approx(due)
        assert (OTHER_WORKLOADS in str(figures["groups"])) == (by == "workload")
