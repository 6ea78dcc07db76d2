import json
import shutil

import pytest

from proxy.simulator import Reply
from tests.support.agent import DESIGN, LOOKUP, Agent, pin, results_in, rules, table
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.simulated_api import SHORT, tool_result

BETA = {"anthropic-beta": "message-threads-2026-08-12"}


def threaded(rig, **options):
    return Agent(rig, headers=BETA, thread={"type": "create"}, **options)


def reply_id(answer):
    return (answer.events[0]["message"] if answer.events else answer.json)["id"]


async def carry_on(agent, content, **options):
    """Sends only the new message, and keeps the full history as a client does."""
    light = agent.fork(keep=0)
    thread = {"type": "continue", "previous_message_id": reply_id(agent.answer)}
    light.fields |= {"system": None, "tools": None, "thread": thread}
    light.marker, light.messages = None, [{"role": "user", "content": content}]
    agent.answer = await light.send(**options)
    agent.messages, agent.call = agent.messages + light.messages, light.call
    return agent.answer


async def test_a_thread_is_not_routed_by_class_and_is_cached(rig):
    agent = threaded(rig)
    assert (await agent.say(LOOKUP)).model == OPUS
    for _ in range(6):
        before = agent.prompt_tokens
        assert (await carry_on(agent, LOOKUP)).model == OPUS
        assert agent.read == before
    assert not rig.refusals
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


async def test_a_thread_keeps_its_model_through_other_pins_rules_and_restarts(rig):
    agent = threaded(rig)
    assert (await agent.say(DESIGN, headers=pin("haiku"))).model == HAIKU
    assert (await carry_on(agent, DESIGN, headers=pin("opus"))).model == HAIKU
    await rig.restart("observe")
    answer = await carry_on(agent, DESIGN, headers={"x-tokenthrift-bypass": "1"})
    assert (answer.model, answer.json["model"]) == (HAIKU, OPUS)
    assert not rig.refusals


async def test_a_thread_keeps_its_top_level_marker(start):
    rig = await start("{version: 1, cache: {ttl: 1h}}")
    agent = threaded(rig, cache_control=SHORT)
    await agent.say(DESIGN)
    await carry_on(agent, DESIGN)
    assert [body["cache_control"] for body in rig.sent] == [SHORT, SHORT]


async def test_a_result_sent_in_a_thread_has_the_same_form_in_a_full_replay(rig):
    agent = threaded(rig)
    await agent.say(DESIGN, calls="list_orders")
    await carry_on(agent, [tool_result(agent.open_calls[0], table())], calls="list_orders")
    in_thread = results_in(agent.sent)
    assert in_thread != [table()]
    await agent.give(table(start=50))
    assert results_in(agent.sent)[:1] == in_thread
    assert not rig.refusals


async def test_a_thread_that_began_with_a_recovery_can_be_continued(rig):
    agent = threaded(rig)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    await rig.stop()
    shutil.rmtree(rig.data_dir)
    await rig.restart("balanced")
    assert (await agent.say(DESIGN)).headers["x-tokenthrift-recovery"] == "drop_block"
    await carry_on(agent, DESIGN)
    await carry_on(agent, DESIGN)
    assert len(rig.refusals) == 1


async def test_a_threads_saving_is_measured_against_the_same_thread_sent_directly(rig):
    costs = []
    for key, direct in (("direct", True), ("gateway", False)):
        before, agent = rig.simulator.total_usd, threaded(rig, direct=direct, size=9000)
        agent.headers["x-api-key"] = key
        await agent.say(DESIGN)
        for _ in range(4):
            await carry_on(agent, DESIGN)
        costs.append(rig.simulator.total_usd - before)
    assert rig.total("baseline_usd") == pytest.approx(costs[0], rel=0.03)
    assert costs[1] < costs[0]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_threads_results_are_encoded_by_the_tool_that_its_reply_called(rig, stream):
    agent = threaded(rig, stream=stream)
    names = ("Read", "list_orders", "Bash")
    calls = Reply([{"type": "tool_use", "name": name, "input": {}} for name in names])
    await agent.say(DESIGN, reply=calls)
    await rig.restart("balanced")
    await carry_on(agent, [tool_result(call, table()) for call in agent.open_calls])
    read, listed, run = results_in(agent.sent)
    assert read == run == table() and "[30]{id,status,city,total}:" in listed


async def test_a_result_in_a_thread_that_began_elsewhere_stays_as_it_is(rig):
    agent = threaded(rig, direct=True)
    await agent.say(DESIGN, calls="list_orders")
    agent.direct = False
    await carry_on(agent, [tool_result(agent.open_calls[0], table())])
    assert results_in(agent.sent) == [table()]


@pytest.mark.parametrize("caching", [None, SHORT])
async def test_an_encoded_result_saves_on_every_later_turn_of_its_thread(start, caching):
    rig, costs = await start(rules(cache={"markers": False})), []
    for key, direct in (("direct", True), ("gateway", False)):
        before, agent = rig.simulator.total_usd, threaded(rig, direct=direct, cache_control=caching)
        agent.headers["x-api-key"] = key
        await agent.say(DESIGN, calls="list_orders")
        for number in range(6):
            result = tool_result(agent.open_calls[0], table(100, number))
            await carry_on(agent, [result], calls="list_orders")
        costs.append(rig.simulator.total_usd - before)
    saved = sum(record.savings.get("formats", 0) for record in rig.records)
    assert saved == pytest.approx(costs[0] - costs[1], rel=0.05)


def for_billing(**action):
    return rules(rules=[{"name": "billing", "when": {"project": "billing"}, **action}])


@pytest.mark.parametrize(
    ("action", "model"), [({"tier": "sonnet"}, SONNET), ({"min_tier": "sonnet"}, OPUS)]
)
async def test_a_thread_is_created_on_the_tier_that_a_rule_names(start, action, model):
    rig = await start(for_billing(**action))
    agent = threaded(rig)
    agent.headers["x-tokenthrift-project"] = "billing"
    assert (await agent.say(LOOKUP)).model == (await carry_on(agent, DESIGN)).model == model
    assert (rig.total("baseline_usd") > 1.3 * rig.total("actual_usd")) == (model == SONNET)
    assert not rig.refusals


async def test_a_thread_that_expires_in_a_tool_loop_is_created_again_on_its_tier(start):
    rig = await start(for_billing(tier="sonnet"))
    agent = threaded(rig)
    agent.headers["x-tokenthrift-project"] = "billing"
    await agent.say(DESIGN, calls="list_orders")
    for _ in range(2):
        await carry_on(agent, [tool_result(agent.open_calls[0], table())], calls="list_orders")
    await rig.idle(400)
    assert (await agent.give(table())).model == SONNET
    assert not rig.refusals


async def test_a_routed_thread_whose_record_is_lost_is_started_again(start):
    rig = await start(for_billing(tier="sonnet"))
    agent = threaded(rig)
    agent.headers["x-tokenthrift-project"] = "billing"
    await agent.say(DESIGN)
    await rig.stop()
    shutil.rmtree(rig.data_dir)
    await rig.restart("balanced")
    answer = await carry_on(agent, DESIGN, status=404)
    assert json.loads(answer.raw)["error"]["details"] == {"error_code": "thread_not_found"}
