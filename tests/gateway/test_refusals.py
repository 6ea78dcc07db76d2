"""The gateway is never the cause of a failure, and a lever that does harm rests."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.planning.circuit_breaker import REFUSAL_COOLDOWN_SECONDS
from proxy.simulator import Fault
from proxy.storage.base import StorageError
from tests.support.agent import DESIGN, LOOKUP, Agent, markers_in, results_in, rules, table
from tests.support.gateway import HAIKU, OPUS, play
from tests.support.simulated_api import SHORT, assistant, text, tool, tool_result, tool_use, user
from tests.support.upstreams import recording

QUIET = {"ttl": "client", "keepalive": {"enabled": False}}


@pytest.fixture
async def rig(start):
    return await start(rules(cache=QUIET))


@pytest.mark.parametrize("status", [400, 403, 404])
async def test_a_refused_model_is_withdrawn_rests_for_that_tenant_and_is_tried_again(rig, status):
    rig.simulator.fail_next(Fault(model=HAIKU, status=status))
    agent = Agent(rig)
    assert (await agent.say(LOOKUP)).model == OPUS
    assert [(r.outcome, r.withdrawn) for r in rig.records] == [
        ("retried", ()),
        ("ok", ("routing",)),
    ]
    assert await rig.metric("lever_rests_total", lever="routing", cause="refusal") == 1
    assert (await Agent(rig).say(LOOKUP)).model != HAIKU
    assert (await Agent(rig, headers={"x-api-key": "another"}).say(LOOKUP)).model == HAIKU
    await rig.idle(REFUSAL_COOLDOWN_SECONDS + 1)
    assert (await Agent(rig).say(LOOKUP)).model == HAIKU


async def test_refused_markers_rest_through_a_restart_and_are_tried_again(rig):
    rig.simulator.fail_next(Fault(status=400, message="cache_control: Extra inputs"))
    agent = Agent(rig)
    await agent.say(DESIGN)
    assert agent.record.withdrawn == ("cache_markers",)
    await rig.restart(rules(cache=QUIET))
    await agent.say(DESIGN)
    await rig.idle(REFUSAL_COOLDOWN_SECONDS + 1)
    await agent.say(DESIGN)
    assert [bool(markers_in(body)) for body in rig.sent] == [True, False, False, True]


async def test_a_retry_drops_the_new_rewrite_for_good_and_keeps_the_old_ones(rig):
    agent = Agent(rig, marker=SHORT)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table(), calls="list_orders")
    [old] = results_in(agent.sent)
    rig.simulator.fail_next(Fault(status=400))
    await agent.give(table(start=100))
    assert "formats" in agent.record.withdrawn
    assert results_in(agent.sent) == [old, table(start=100)]
    await rig.restart("balanced")
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [old, table(start=100)]
    assert len(rig.refusals) == 1


async def test_a_request_that_fails_either_way_blames_nothing(rig):
    rig.simulator.fail_next(Fault(status=400, message="About Haiku"))
    rig.simulator.fail_next(Fault(status=400, message="About the client's request"))
    agent = Agent(rig)
    answer = await agent.say(LOOKUP, status=400)
    assert answer.json["error"]["message"] == "About the client's request"
    assert agent.call.body == json.dumps(agent.body).encode()
    assert [record.withdrawn for record in rig.records] == [(), ()]
    assert (await agent.send()).model == HAIKU


async def test_an_unchanged_request_is_not_sent_twice(rig):
    rig.simulator.fail_next(Fault(status=400))
    await Agent(rig, marker=SHORT).say(DESIGN, status=400)
    assert len(rig.simulator.calls) == 1


@pytest.mark.parametrize("broken", ["proxy.gateway.rewriter.choose", "proxy.gateway.handler.plan"])
async def test_a_fault_of_our_own_in_a_long_conversation_fails_nothing(start, monkeypatch, broken):
    def fail(*arguments):
        raise RuntimeError("forced")

    rig = await start("aggressive")
    agent = Agent(rig)
    await agent.say(DESIGN, calls="list_orders")
    for turn in range(30):
        with monkeypatch.context() as patch:
            if turn == 10:
                patch.setattr(broken, fail)
            await agent.give(table(rows=8, start=turn), calls="list_orders")
    assert not rig.refusals
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


@pytest.mark.parametrize("method", ["find_rewrites", "claim_rewrites", "load_states", "commit"])
async def test_a_database_that_fails_for_a_while_fails_nothing(rig, monkeypatch, method):
    async def fail(*arguments):
        raise StorageError("the disk is full")

    agent = Agent(rig)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table(), calls="list_orders")
    with monkeypatch.context() as patch:
        patch.setattr(type(rig.server.store), method, fail)
        await agent.give(table(start=1), calls="list_orders")
    await agent.give(table(start=2), calls="list_orders")
    await rig.restart("balanced")
    await agent.give(table(start=3))
    assert not rig.refusals


async def test_an_unknown_model_passes_untouched_and_unpriced(start):
    seen = []
    rig = await start(upstream_app=recording(seen))
    messages = [user(text(3000)), assistant(tool_use("t")), user(tool_result("t", table()))]
    body = json.dumps({"model": "claude-next", "max_tokens": 9, "messages": messages}).encode()
    assert (await rig.post(body)).status == 200
    [record] = rig.records
    assert seen[0][1] == body
    assert (record.priced, record.actual_usd, record.usage.input) == (False, 0, 1000)


ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        1.5,
        10**30,
        "",
        "\ud800",
        [],
        [[]],
        [None],
        {},
        {"type": []},
        [{"type": "new"}],
    ]
)
ODD_FIELDS = st.sampled_from(
    ["cache_control", "thread", "tool_choice", "output_config", "invented"]
)


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from slots(value[key])


@st.composite
def odd_bodies(draw):
    body = {
        "model": OPUS,
        "max_tokens": 2000,
        "thinking": {"type": "adaptive"},
        "tools": [tool("look")],
        "system": [text(900, dict(SHORT))],
        "messages": [
            user({"type": "text", "text": LOOKUP}),
            assistant({"type": "thinking", "thinking": "", "signature": "s"}, tool_use("t")),
            user(tool_result("t", [{"type": "text", "text": table(rows=6)}])),
        ],
    }
    del body["messages"][draw(st.sampled_from([1, 3])) :]
    parent, key = draw(st.sampled_from(list(slots(body))))
    if isinstance(parent, dict) and draw(st.booleans()):
        key = draw(ODD_FIELDS)
    parent[key] = draw(ODD_VALUES)
    return json.dumps(body).encode()


@settings(max_examples=6)
@given(st.lists(odd_bodies(), min_size=50, max_size=50))
def test_whatever_upstream_would_accept_gets_there_as_valid_json(bodies):
    seen = []

    async def scenario(rig):
        for count, body in enumerate(bodies, 1):
            assert (await rig.post(body)).status == 200
            assert len(seen) == len(rig.records) == count
            assert json.loads(seen[-1][1]).keys() == json.loads(body).keys()

    play(scenario, upstream_app=recording(seen))


MODELS = ["opus-5-6", "sonnet-5-6", "fable-5-2", "opus-5", "sonnet-5", "opus-4-6", "haiku-4-5"]
PARAMETERS = st.fixed_dictionaries(
    {"model": st.sampled_from([f"claude-{name}" for name in MODELS])},
    optional={
        "max_tokens": st.sampled_from([0, 10, 128_000]),
        "thinking": st.sampled_from(
            [None, {"type": "disabled"}, {"type": "enabled", "budget_tokens": 1024}]
        ),
        "output_config": st.sampled_from([{"effort": "low"}, {"effort": "xhigh"}]),
        "tool_choice": st.sampled_from([{"type": "any"}, {"type": "none"}]),
        "temperature": st.sampled_from([None, 0]),
        "speed": st.sampled_from([None, "fast"]),
        "inference_geo": st.just("us"),
    },
)


@pytest.mark.parametrize("haiku", [HAIKU, "claude-haiku-4-5"])
@settings(max_examples=4)
@given(st.lists(PARAMETERS, min_size=40, max_size=40))
def test_a_request_that_upstream_accepts_is_accepted_first_time_with_our_changes(haiku, requests):
    async def scenario(rig):
        for fields in requests:
            agent = Agent(rig, headers={"anthropic-beta": "fast-mode-2026-02-01"}, **fields)
            agent.messages = [{"role": "user", "content": LOOKUP}]
            if (await rig.post(agent.body, agent.headers, direct=True)).status == 200:
                refused = len(rig.refusals)
                await agent.send()
                await rig.idle(300)
                assert rig.refusals[refused:] == []

    keepalive = {"policy": "fixed", "max_count": 1}
    play(scenario, rules(tiers={"haiku": haiku}, cache={"ttl": "client", "keepalive": keepalive}))
