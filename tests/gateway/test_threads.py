import shutil

import pytest

from tests.support.agent import DESIGN, LOOKUP, Agent, pin, results_in, table
from tests.support.gateway import HAIKU, OPUS
from tests.support.simulated_api import SHORT, tool_result

BETA = {"anthropic-beta": "message-threads-2026-08-12"}


def threaded(rig, **options):
    return Agent(rig, headers=BETA, thread={"type": "create"}, **options)


async def carry_on(agent, content, **options):
    """Sends only the new message, and keeps the full history as a client does."""
    light = agent.fork(keep=0)
    thread = {"type": "continue", "previous_message_id": agent.answer.json["id"]}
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
