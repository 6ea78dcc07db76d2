"""Actual dollars are upstream's, the baseline is a direct run's, and the parts add up."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cli import main
from proxy.simulator import Fault, Reply
from tests.support.agent import CHORE, CLAUDE_CODE, CODE, DESIGN, LOOKUP, Agent, rules, table
from tests.support.gateway import HAIKU, OPUS, SONNET, play
from tests.support.simulated_api import HOUR, SHORT, text

TURNS = st.lists(
    st.tuples(
        st.sampled_from([DESIGN, CODE, LOOKUP, CHORE]),
        st.lists(st.sampled_from([3, 20, 90]), max_size=3),
        st.sampled_from([5, 5, 200, 420, 1500, 5000]),
    ),
    min_size=3,
    max_size=6,
)
CLIENTS = st.fixed_dictionaries(
    {
        "marker": st.sampled_from([None, SHORT, HOUR]),
        "size": st.sampled_from([300, 3000, 24_000]),
        "stream": st.booleans(),
        "headers": st.sampled_from([{}, CLAUDE_CODE]),
    }
)
A_MORNING = [
    (DESIGN, [20, 90], 420),
    (CHORE, [3], 30),
    (CODE, [90, 20], 900),
    (LOOKUP, [20], 30),
] * 3


async def work(rig, turns, **client):
    """Each turn is a prompt, the rows that each of its tool calls returns, and a pause."""
    agent, before = Agent(rig, **client), rig.simulator.total_usd
    for prompt, tables, pause in turns:
        await agent.say(prompt, calls="list_orders" if tables else None)
        for number, rows in enumerate(tables, 1):
            await rig.idle(3)
            result = table(rows, start=len(agent.messages))
            await agent.give(result, calls="list_orders" if number < len(tables) else None)
        await rig.idle(pause)
    await rig.idle(86_400)
    return rig.simulator.total_usd - before


def report(rig):
    result = CliRunner().invoke(main, ["report", "--data-dir", str(rig.data_dir), "--json"])
    return json.loads(result.stdout)


@settings(max_examples=15)
@given(TURNS, CLIENTS, st.sampled_from(["lossless", "balanced", "aggressive"]))
def test_the_books_agree_with_the_bill_and_with_a_direct_run(turns, client, preset):
    async def scenario(rig):
        direct = await work(rig, turns, direct=True, **client)
        bill = await work(rig, turns, **client)
        assert not rig.refusals
        assert rig.total("actual_usd") == pytest.approx(bill, rel=1e-9)
        assert rig.total("baseline_usd") == pytest.approx(direct, rel=0.03)
        for record in rig.records:
            saved = record.baseline_usd - record.actual_usd
            assert sum(record.savings.values()) == pytest.approx(saved, abs=1e-12)

    play(scenario, preset)


@settings(max_examples=6)
@given(TURNS, CLIENTS, st.booleans())
def test_traffic_left_unchanged_saves_exactly_nothing(turns, client, observes):
    async def scenario(rig):
        await work(rig, turns, **client)
        assert all(r.baseline_usd == r.actual_usd > 0 and not r.savings for r in rig.records)

    if not observes:
        client["headers"] = client["headers"] | {"x-tokenthrift-bypass": "1"}
    play(scenario, "observe" if observes else "aggressive")


async def test_a_well_cached_session_that_needs_no_change_saves_exactly_nothing(lossless):
    agent = Agent(lossless, marker=HOUR)
    for _ in range(5):
        await agent.say(DESIGN)
    assert report(lossless)["saved_usd"] == 0


async def test_a_write_that_is_never_read_is_a_loss(lossless):
    await Agent(lossless).say(DESIGN)
    assert report(lossless)["saved_usd"] < 0


async def test_the_report_and_the_metrics_hold_the_same_dollars(rig):
    bill = await work(rig, A_MORNING)
    figures = report(rig)
    assert figures["requests"] == sum(record.kind == "request" for record in rig.records)
    assert figures["actual_usd"] == pytest.approx(bill)
    assert figures["saved_usd"] == pytest.approx(figures["baseline_usd"] - bill)
    assert figures["saved_usd"] == pytest.approx(sum(figures["by_lever"].values()))
    assert all(figures["by_lever"][lever] > 0 for lever in ("cache_markers", "formats", "routing"))
    assert await rig.metric("spend_usd_total") == pytest.approx(bill)


@pytest.mark.parametrize("marker", [None, SHORT], ids=["no markers", "own markers"])
async def test_observe_says_what_a_preset_would_really_have_saved(start, marker):
    client = {"marker": marker, "size": 24_000, "headers": CLAUDE_CODE}
    observed = await start("observe")
    direct = await work(observed, A_MORNING, **client)
    would_save = report(observed)["would_save"]
    for preset in ("lossless", "balanced", "aggressive"):
        bill = await work(await start(preset), A_MORNING, **client)
        assert would_save[preset] == pytest.approx(direct - bill, abs=0.05 * direct), preset


async def test_the_baseline_survives_a_restart_at_every_turn(rig):
    costs = []
    for direct in (True, False):
        agent, before = Agent(rig, marker=SHORT, direct=direct, size=9000), rig.simulator.total_usd
        for prompt in (DESIGN, LOOKUP, CODE, DESIGN):
            await agent.say(prompt, calls="list_orders")
            await rig.restart("balanced")
            await agent.give(table())
        costs.append(rig.simulator.total_usd - before)
        await rig.idle(86_400 if direct else 0)
    assert rig.total("baseline_usd") == pytest.approx(costs[0], rel=0.03)


@pytest.mark.parametrize("ratio", [1.0, 1.53, 2.0])
async def test_dollars_follow_the_reported_usage_whatever_the_tokenizer(start, ratio):
    rig = await start(tokens_per_o200k=ratio)
    direct = await work(rig, A_MORNING[:4], marker=SHORT, direct=True)
    assert await work(rig, A_MORNING[:4], marker=SHORT) == pytest.approx(rig.total("actual_usd"))
    assert rig.total("baseline_usd") == pytest.approx(direct, rel=0.03)


def writes(short, long):
    split = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
    return {"input_tokens": 0, "cache_creation_input_tokens": short + long, "cache_creation": split}


STEPS = [
    {"type": "compaction", "input_tokens": 9000, "output_tokens": 500},
    {"type": "advisor_message", "model": SONNET, "input_tokens": 1000, "output_tokens": 100},
    {"type": "message", "input_tokens": 2000, "output_tokens": 0},
]
SEARCHES = {"server_tool_use": {"web_search_requests": 3}}
BILLS = {
    "both lifetimes": (writes(1000, 4000), {}, 0.037),
    "writes by server tools": (writes(30_000, 0), {"cache_creation_input_tokens": 180_000}, 0.9),
    "web searches": (writes(1000, 0), SEARCHES, 0.035),
    "US inference": (writes(1000, 0) | {"inference_geo": "us"}, {}, 0.0055),
    "iterations": (writes(0, 0) | {"input_tokens": 2000}, {"iterations": STEPS}, 0.057),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("usage", "closing", "usd"), BILLS.values(), ids=BILLS)
async def test_all_reported_usage_is_priced_streamed_or_not(lossless, stream, usage, closing, usd):
    agent = Agent(lossless, marker=HOUR, stream=stream)
    await agent.say(DESIGN, reply=Reply(output_tokens=0, usage=usage, closing_usage=closing))
    assert agent.record.actual_usd == agent.record.baseline_usd == pytest.approx(usd)


async def test_each_call_is_priced_at_its_own_model_in_any_order(start):
    totals = []
    for models in ([HAIKU, SONNET], [SONNET, HAIKU]):
        rig = await start("lossless")
        for model in models:
            await work(rig, [(DESIGN, [20], 0)], model=model, marker=HOUR)
        assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)
        totals.append(sum(record.savings.get("formats", 0) for record in rig.records))
    assert totals[0] == pytest.approx(totals[1], rel=0.01) and totals[0] > 0


async def test_prices_can_be_overridden(start):
    free = {OPUS: {"prices": {"input": 0, "output": 1000, "cache_read": 0}}}
    agent = Agent(await start(rules(models=free)))
    await agent.say(DESIGN)
    assert agent.record.actual_usd == pytest.approx(agent.record.usage.output / 1000)


async def test_subscription_traffic_is_kept_apart_and_a_bearer_key_is_not_one(rig):
    rig.simulator.fail_next(Fault(headers={"anthropic-ratelimit-unified-status": "allowed"}))
    await Agent(rig, headers={"anthropic-beta": "oauth-2025-04-20"}).say(DESIGN)
    await Agent(rig, headers={"x-api-key": "", "authorization": "Bearer sk-ant-api"}).say(DESIGN)
    assert [record.subscription for record in rig.records] == [True, False]
    assert report(rig)["actual_usd"] == pytest.approx(rig.simulator.calls[1].usd)


@pytest.mark.parametrize(
    "client",
    [{"marker": HOUR}, {"cache_control": SHORT}, {"system": [text(3000, SHORT)]}],
    ids=["hour", "top-level", "system only"],
)
async def test_a_read_that_was_not_predicted_does_not_flatter_the_baseline(lossless, client):
    """After a restart, the gateway does not know of the entry that an old fork goes back to."""
    costs = []
    for direct in (True, False):
        agent, before = Agent(lossless, direct=direct, **client), lossless.simulator.total_usd
        await agent.say(DESIGN, calls="list_orders")
        for _ in range(3):
            await agent.give(table(90), calls="list_orders")
        fork = agent.fork()
        for _ in range(2):
            await agent.give(table(20), calls="list_orders")
        await lossless.restart("lossless")
        await fork.give(table(3))
        costs.append(lossless.simulator.total_usd - before)
        await lossless.idle(86_400 if direct else 0)
    assert lossless.total("baseline_usd") == pytest.approx(costs[0], rel=0.03)


async def test_thinking_that_the_requested_model_cannot_read_is_added_back(rig):
    turns, client = [(CODE, [3, 3, 3], 5), (DESIGN, [3, 3, 3], 5)], {"model": "claude-opus-5-5"}
    direct = await work(rig, turns, direct=True, **client)
    await work(rig, turns, **client)
    assert {record.model for record in rig.records} == {SONNET, "claude-opus-5-5"}
    assert rig.total("baseline_usd") == pytest.approx(direct, rel=0.03)


async def test_a_system_entry_that_keepalives_did_not_renew_is_not_blamed_on_the_client(start):
    rig = await start(rules("lossless", cache={"ttl": "client", "keepalive": {"policy": "fixed"}}))
    costs = []
    for direct in (True, False):
        client = {"marker": SHORT, "size": 24_000, "direct": direct}
        agent, before = Agent(rig, **client), rig.simulator.total_usd
        await agent.say(DESIGN)
        await rig.idle(400)
        await agent.say(DESIGN)
        await Agent(rig, **client).say(CODE)
        costs.append(rig.simulator.total_usd - before)
        await rig.idle(86_400 if direct else 0)
    assert rig.total("baseline_usd") == pytest.approx(costs[0], rel=0.03)
