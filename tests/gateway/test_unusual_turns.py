"""Turns that few conversations take, on which the gateway must still do no harm."""

import pytest

from proxy.simulator import Fault, Reply
from tests.gateway.test_keepalives import fixed
from tests.gateway.test_threads import BETA, carry_on
from tests.gateway.test_trimming import assert_never_refused, forms, output, task, trimming
from tests.support.agent import BYPASS, CODE, DESIGN, LOOKUP, Agent, pin, results_in, rules, table
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.simulated_api import SHORT, words


async def trimmed_inside_a_loop(start):
    agent = Agent(await start(trimming(budget_tokens=40_000)), marker=SHORT)
    await task(agent, output("a", 6000), output("b", 6000), "done")
    await agent.say(f"yes, go on\n<system-reminder>{words(12_000)}</system-reminder>")
    await agent.say(DESIGN, calls="Bash")
    await agent.give(output("c", 9000))
    assert "block_binding" in agent.sent["thinking"]
    return agent


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-4-8"])
async def test_drop_block_never_turns_thinking_on(start, model):
    agent = await trimmed_inside_a_loop(start)
    agent.fields |= {"model": model, "thinking": None}
    await agent.say(LOOKUP)
    assert "thinking" not in agent.sent
    await agent.rig.post(agent.body | {"max_tokens": None}, path="/v1/messages/count_tokens")
    assert "thinking" not in agent.rig.sent[-1]


async def test_a_trim_that_needed_drop_block_survives_a_request_that_cannot_take_it(start):
    agent = await trimmed_inside_a_loop(start)
    await agent.say(LOOKUP)
    usual = agent.fields["thinking"]
    agent.headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
    strict = usual | {"block_binding": {"prefix_mismatch_behavior": "error"}}
    for thinking in (strict, strict, usual, strict):
        agent.fields["thinking"] = thinking
        await agent.say("yes, go on")
    assert_never_refused(agent.rig)


async def test_a_trimmed_conversation_can_become_a_thread(start):
    agent = await trimmed_inside_a_loop(start)
    agent.headers, agent.fields["thread"] = BETA, {"type": "create"}
    await agent.say(LOOKUP)
    await carry_on(agent, LOOKUP)
    assert not agent.rig.refusals


async def test_a_reread_under_the_same_tool_id_is_not_cleared_with_the_first(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=SHORT)
    same = Reply([{"type": "tool_use", "id": "call_0", "name": "Bash", "input": {}}], "Look.")
    await agent.say(CODE, reply=same)
    await agent.give(output("a", 9000), calls="Bash")
    await agent.give("ok", calls="Bash")
    await agent.give("ok")
    rig.clock.now += 7200
    await agent.say(DESIGN, reply=same)
    await agent.give(output("a", 9000))
    assert forms(agent) == ["cleared", "whole", "whole", "whole"]
    assert_never_refused(rig)


async def test_no_reference_points_behind_a_server_side_compaction(start):
    beta = {"anthropic-beta": "compact-2026-01-12"}
    agent = Agent(await start(trimming()), headers=beta, thinking=None)
    call = {"type": "tool_use", "name": "Bash", "input": {}}
    await agent.say(CODE, reply=Reply([call]))
    await agent.give(output("a"), reply=Reply([call]))
    agent.messages[-1]["content"].insert(0, {"type": "compaction", "content": "So far."})
    await agent.give(output("a"), reply=Reply([call]))
    await agent.give(output("a"))
    assert forms(agent) == ["whole", "whole", "reference"]
    assert agent.messages[3]["content"][-1]["id"] in results_in(agent.sent)[-1]


async def test_no_reference_is_made_while_the_server_may_compact(start):
    edits, beta = {"edits": [{"type": "compact_20260112"}]}, "compact-2026-01-12"
    rig = await start(trimming())
    agent = Agent(rig, context_management=edits, headers={"anthropic-beta": beta})
    await task(agent, output("a"), output("a"))
    assert forms(agent) == ["whole", "whole"]


async def test_a_failed_edit_counts_even_if_it_names_no_path(start):
    agent = Agent(await start(trimming()))
    await agent.say(CODE, calls="Bash")
    await agent.give(output("app"), calls="apply_patch", arguments={"input": "*** Begin Patch"})
    await agent.give("No such context", failed=True, calls="Bash")
    await agent.give(output("app"))
    assert forms(agent) == ["whole"] * 3


async def test_a_trim_is_booked_once_when_its_request_takes_two_calls(start):
    rig = await start("aggressive")
    agent = Agent(rig, headers=pin("haiku"))
    await agent.say(LOOKUP, calls="Bash")
    await agent.give(output("a"), calls="Bash")
    rig.simulator.fail_next(Fault(model=HAIKU, status=529))
    await agent.give(output("a"))
    assert [record.outcome for record in rig.records if record.trims] == ["ok"]


async def test_a_rewrite_that_was_never_answered_can_still_be_withdrawn(lossless):
    agent = Agent(lossless)
    await agent.say(DESIGN, calls="list_orders")
    lossless.simulator.fail_next(Fault(status=529))
    await agent.give(table(), status=529)
    assert results_in(agent.sent) != [table()]
    lossless.simulator.fail_next(Fault(status=400))
    await agent.send()
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [table()]


@pytest.mark.parametrize("stream", [False, True])
async def test_loops_that_open_alike_keep_their_own_models(rig, stream):
    first, second = Agent(rig, stream=stream), Agent(rig, stream=stream)
    rig.simulator.fail_next(Fault(model=HAIKU, status=529))
    assert (await first.say(LOOKUP, calls="Bash")).model == OPUS
    assert (await second.say(LOOKUP, calls="Bash")).model == HAIKU
    opened = first.record.conversation
    await rig.restart("balanced")
    assert (await first.give("ok")).model == OPUS
    assert (await second.give("ok")).model == HAIKU
    assert first.record.conversation == opened


async def test_a_model_that_the_client_has_left_is_not_kept_alive(start):
    rig = await start(fixed())
    agent = Agent(rig)
    await agent.say(DESIGN)
    agent.fields["model"] = SONNET
    await agent.say(DESIGN)
    await rig.idle(300)
    assert [call.model for call in rig.keepalives] == [SONNET]


async def test_a_loop_that_auto_took_above_its_baseline_finishes_there(start):
    agent = Agent(await start(rules(routing={"auto_baseline": "sonnet"})), model="auto")
    assert (await agent.say(DESIGN, calls="Bash")).model == OPUS
    assert (await agent.give("ok", headers=BYPASS)).model == OPUS
    assert (await agent.say(DESIGN, headers=BYPASS)).model == SONNET


async def test_a_clients_own_prewarm_stays_on_its_model(rig):
    answer = await Agent(rig, max_tokens=0).say(LOOKUP)
    assert answer.model == OPUS
