"""Shadow comparisons on live traffic, against an upstream with planted quality."""

import asyncio
import json
import random

import pytest

from proxy.simulator import Fault, PlantedQuality, PlantedWorkload, Skill
from tests.support.agent import BYPASS, DESIGN, Agent, pin, rules
from tests.support.gateway import HAIKU, OPUS, SONNET, until
from tests.support.in_process import in_process
from tests.support.simulated_api import SHORT
from tests.support.team import PASSING

GOOD, POOR, WORDY = Skill(1.0), Skill(0.5), Skill(1.0, output_tokens=400)
EVERY = {"share": 1, "candidates": ["haiku", "sonnet"], "margin": 0.15}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def job(haiku=GOOD, sonnet=GOOD, form="label"):
    return PlantedWorkload("queue", {"opus": GOOD, "sonnet": sonnet, "haiku": haiku}, form)


def shadowed(rig):
    return [record for record in rig.records if record.kind == "shadow"]


def gateway_of(rig):
    return rig.server.gateway if hasattr(rig, "server") else rig.gateway


async def send(rig, workload, items, headers=None, at_once=1, **fields):
    """Returns the last answer. Comparisons that overlap end in any order, despite the seed."""
    for item in items:
        answer = await rig.post(workload.request(item) | fields, headers)
        assert answer.status == 200, answer.raw
        if (item + 1) % at_once == 0:
            await gateway_of(rig).shadow.finish()
    await gateway_of(rig).shadow.finish()
    return answer


@pytest.fixture
def live(tmp_path):
    def start(workload, preset="lossless", more=None, **shadow):
        path = tmp_path / "rules.yaml"
        path.write_text(rules(preset, shadow=EVERY | {"promote": True} | shadow, **more or {}))
        return in_process(str(path), responder=PlantedQuality([workload]))

    return start


@pytest.mark.parametrize(
    ("haiku", "sonnet", "form", "preset", "model"),
    [
        (GOOD, GOOD, "tool", "lossless", HAIKU),
        (POOR, GOOD, "json", "lossless", SONNET),
        (POOR, GOOD, "prose", "lossless", SONNET),
        (POOR, POOR, "label", "lossless", OPUS),
        (POOR, WORDY, "label", "lossless", OPUS),
    ],
)
async def test_a_workload_goes_to_the_cheapest_model_that_does_as_well(
    live, haiku, sonnet, form, preset, model
):
    workload = job(haiku, sonnet, form)
    async with live(workload, preset) as rig:
        assert (await send(rig, workload, range(90))).model == model
        settled = len(shadowed(rig))
        await send(rig, workload, range(90, 110))
        # Only a candidate that has passed is still sampled, and thinly.
        assert (0 < len(shadowed(rig)) - settled < 15) == (model != OPUS)
    assert sum(r.actual_usd for r in rig.records) == pytest.approx(rig.simulator.total_usd)


async def test_a_tier_that_fails_is_ruled_out_though_the_classifier_would_use_it(live):
    workload, labels = job(POOR, POOR), {"rules": [], "classes": {"question": "haiku"}}
    async with live(workload, "balanced", labels) as rig:
        assert (await send(rig, workload, [0])).model == HAIKU
        last = await send(rig, workload, range(1, 60))
    assert (last.model, last.headers["x-tokenthrift-rule"]) == (OPUS, "shadow:ruled-out")


async def test_a_promoted_candidate_that_drifts_is_taken_off(live):
    workload = job()
    async with live(workload, recheck=0.5) as rig:
        assert (await send(rig, workload, range(80))).model == HAIKU
        workload.skills["haiku"] = Skill(0.3)
        assert (await send(rig, workload, range(80, 120))).model != HAIKU
        assert (await send(rig, workload, range(120, 170))).model == SONNET


async def test_lower_effort_is_promoted_and_then_checked_against_the_clients(live):
    workload = PlantedWorkload("queue", {"opus": WORDY, "opus:low": GOOD})
    async with live(workload, candidates=["requested:low"], recheck=1) as rig:
        await send(rig, workload, range(45))
    served, recheck = rig.records[-2:]
    assert (served.effort, served.usage.output) == ("low", 40)
    assert (recheck.kind, recheck.usage.output) == ("shadow", 400)


async def test_a_rule_a_person_and_another_tenant_are_not_overruled(live):
    rule = {"name": "audit", "when": {"project": "audit"}, "tier": "opus"}
    workload = job()
    async with live(workload, more={"rules": [rule]}) as rig:
        assert (await send(rig, workload, range(45))).model == HAIKU
        for headers in ({"x-tokenthrift-project": "audit"}, pin("opus"), {"x-api-key": "other"}):
            assert (await send(rig, workload, [50], headers)).model == OPUS
        beta = {"anthropic-beta": "message-threads-2026-08-12"}
        assert (await send(rig, workload, [50], beta, thread={"type": "create"})).model == HAIKU
        tagged = [{"role": "user", "content": "Where does item 51 belong? +opus"}]
        assert (await send(rig, workload, [51], messages=tagged)).model == OPUS


async def test_without_promote_nothing_is_routed_and_by_default_nothing_is_repeated(live):
    workload = job()
    async with live(workload, promote=False) as rig:
        assert (await send(rig, workload, range(45))).model == OPUS
    async with in_process(responder=PlantedQuality([workload])) as rig:
        await send(rig, workload, range(20))
    assert len(rig.simulator.calls) == 20


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({}, {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        ({}, {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        ({"x-api-key": "", "authorization": "Bearer sk-ant-oat-dummy"}, {}),
        (BYPASS, {}),
        (pin("opus"), {}),
        ({"x-tokenthrift-project": "private"}, {}),
    ],
)
async def test_requests_that_are_never_repeated(live, headers, fields):
    workload, public = job(), {"x-tokenthrift-project": "public"}
    async with live(workload, when={"project": "public"}) as rig:
        await send(rig, workload, [0], public | headers, **fields)
        assert len(rig.simulator.calls) == 1
        await send(rig, workload, [1], public)
        assert len(shadowed(rig)) == 1


async def test_an_agents_steps_are_repeated_with_their_thinking_and_rewrites(live):
    async with live(job(), "balanced", candidates=["sonnet", "requested:low"]) as rig:
        agent = Agent(rig, marker=SHORT, stream=True)
        await agent.say(DESIGN, calls="list_orders")
        for _ in range(3):
            await rig.gateway.shadow.finish()
            await agent.give(json.dumps([{"id": n} for n in range(40)], indent=2), calls="Read")
        await rig.gateway.shadow.finish()
    assert [record.model for record in shadowed(rig)] == [SONNET] * 4
    assert not any(call.error for call in rig.simulator.calls)


async def test_the_client_does_not_wait_and_the_answer_is_not_stored(start):
    workload = job(form="prose")
    rig = await start(rules("lossless", shadow=EVERY), responder=PlantedQuality([workload]))
    rig.simulator.fail_next(Fault(model=HAIKU, delay=0.5))
    answer = await rig.post(workload.request(0) | {"stream": True})
    assert answer.events[-1]["type"] == "message_stop" and not shadowed(rig)
    await until(lambda: len(shadowed(rig)) == 3)  # The candidate, and the judge in both orders.
    await rig.server.gateway.shadow.finish()
    stored = b"".join(path.read_bytes() for path in rig.data_dir.rglob("*") if path.is_file())
    assert b"studies:" in stored and b"simulated checks" not in stored


async def test_the_daily_cap_holds_across_nodes_and_restarts(start_team):
    workload, cap = job(), 0.05
    settings = EVERY | {"candidates": ["sonnet"], "max_usd_a_day": cap, "recheck": 1}
    workload.skills["sonnet"] = Skill(1.0, output_tokens=900)
    team = await start_team(
        rules("lossless", shadow=settings), access=PASSING, responder=PlantedQuality([workload])
    )
    rig, other = team.rig, await team.another_node()
    rig.clock.now -= rig.clock.now % 86_400
    await asyncio.gather(
        send(rig, workload, range(8), at_once=4), send(other, workload, range(8, 16), at_once=4)
    )
    await team.restart()
    await send(rig, workload, range(16, 24))
    today = len(shadowed(rig))
    assert today and sum(record.actual_usd for record in shadowed(rig)) <= cap
    await send(rig, workload, [24])
    assert len(shadowed(rig)) == today
    rig.clock.now += 86_400
    await send(rig, workload, [25])
    assert len(shadowed(rig)) > today


async def test_a_cap_that_leaves_no_room_for_the_judge_counts_against_no_candidate(start_team):
    workload, settings = job(form="prose"), EVERY | {"max_usd_a_day": 0.12}
    team = await start_team(
        rules("lossless", shadow=settings), access=PASSING, responder=PlantedQuality([workload])
    )
    team.rig.clock.now -= team.rig.clock.now % 86_400
    for item in range(20):
        await send(team.rig, workload, [item])
    (study,) = (await team.json("report"))["shadow"]
    (haiku,) = study["candidates"]
    assert (haiku["verdict"], haiku["quality_difference"]) == ("not enough data", 0)
    # Each sample had its answer and both verdicts.
    assert len(shadowed(team.rig)) == 3 * haiku["samples"] < 3 * 20


async def test_shadow_calls_count_against_budgets_and_are_a_cost_of_their_own(start_team):
    workload = job(sonnet=Skill(1.0, output_tokens=1000))
    sections = {"shadow": EVERY | {"candidates": ["sonnet"]}, "budgets": {"b": {"stop_usd": 0.05}}}
    team = await start_team(
        rules("lossless", **sections), access=PASSING, responder=PlantedQuality([workload])
    )
    for item in range(12):
        answer = await team.rig.post(workload.request(item))
        await team.rig.server.gateway.shadow.finish()
    assert answer.status == 402
    cost, report = sum(r.actual_usd for r in shadowed(team.rig)), await team.json("report")
    assert report["requests"] == len(team.rig.records) - len(shadowed(team.rig))
    assert report["actual_usd"] == pytest.approx(team.rig.simulator.total_usd)
    assert report["by_lever"]["shadow"] == pytest.approx(-cost) == report["saved_usd"]


async def test_verdicts_are_on_the_page_in_the_report_and_in_the_metrics(start_team):
    workload, name = job(haiku=Skill(0.0)), {"x-tokenthrift-workload": "<b>queue</b>"}
    team = await start_team(
        rules("lossless", shadow=EVERY), access=PASSING, responder=PlantedQuality([workload])
    )
    await send(team.rig, workload, range(12), name)
    await team.restart()
    (study,) = (await team.json("report"))["shadow"]
    haiku, sonnet = study["candidates"]
    assert (haiku["verdict"], sonnet["verdict"]) == ("fails", "not enough data")
    assert sonnet["saving_ratio"] == pytest.approx(0.5)
    assert sonnet["samples"] < sonnet["samples_needed"] < 60
    assert "not enough data" in await team.cli("report")
    page = (await team.rig.get("/")).raw.decode()
    assert "<b>queue" not in page and "does not prove a long agent loop" in page
    assert f"About {sonnet['samples_needed']} samples in all would settle it" in page
    assert "unpriced" not in page
    assert await team.rig.metric("shadow_samples", verdict="fails") == haiku["samples"]
