"""Old inputs go with old results, and long prompts are trimmed in large, rare batches."""

import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.simulator import Reply
from tests.gateway.test_trimming import (
    assert_never_refused,
    forms,
    output,
    task,
    thinking_in,
    trimming,
)
from tests.support.agent import BYPASS, CODE, DESIGN, Agent, blocks_in, results_in
from tests.support.gateway import play
from tests.support.simulated_api import SHORT, words

FILE = {"file_path": 'src/é "a".py', "content": words(6000)}
NOTE = (
    "[tokenthrift: this Write call was made with its full input, which was later removed from the "
    "context to save space. New calls need all their arguments. The output follows.]\n"
)


def inputs_in(body):
    return [block["input"] for _, block in blocks_in(body) if block.get("type") == "tool_use"]


async def after_a_break(agent):
    await agent.say("yes")
    agent.rig.clock.now += 7200
    await agent.say(DESIGN)


async def written(rig, tool="Write", arguments=FILE, result="Saved."):
    agent = Agent(rig, marker=SHORT, max_tokens=9000)
    await task(agent, result, tool=tool, arguments=arguments)
    await after_a_break(agent)
    return agent


@pytest.mark.parametrize(
    ("tool", "arguments", "left"),
    [
        ("Write", FILE, {"file_path": FILE["file_path"]}),
        ("Bash", {"command": words(6000), "timeout": 5}, {}),
        # A copy of this call that lacked only `new_str` would delete the text.
        (
            "str_replace_based_edit_tool",
            {"command": "str_replace", "path": "a.py", "old_str": "x", "new_str": words(6000)},
            {"path": "a.py"},
        ),
    ],
)
async def test_an_input_keeps_only_its_path_and_holds_nothing_to_copy(start, tool, arguments, left):
    rig = await start(trimming())
    agent = await written(rig, tool, arguments)
    assert inputs_in(agent.sent) == [left]
    assert results_in(agent.sent) == [NOTE.replace("Write", tool) + "Saved."]
    said = [message for message in agent.sent["messages"] if message["role"] == "assistant"]
    assert "tokenthrift" not in json.dumps(said)
    assert agent.record.savings["trimming"] > 0
    assert_never_refused(rig)


@pytest.mark.parametrize("trim", [{"inputs": False}, {"keep_tools": ["write"]}])
async def test_inputs_can_be_kept(start, trim):
    assert inputs_in((await written(await start(trimming(**trim)))).sent) == [FILE]


async def test_an_edit_stays_while_the_read_that_it_outdates_does(start):
    agent = Agent(await start(trimming()), marker=SHORT, max_tokens=9000)
    await task(agent, "Saved.", tool="Write", arguments=FILE)
    await task(agent, "1\tx", tool="Read", arguments={"file_path": FILE["file_path"]})
    await task(agent, "Saved.", tool="Edit", arguments=FILE)
    await after_a_break(agent)
    assert ["content" in each for each in inputs_in(agent.sent)] == [False, False, True]


async def test_reading_a_file_whose_writing_was_cleared_is_charged(start):
    agent = await written(await start(trimming()))
    await task(agent, output("other"), tool="Read", arguments={"file_path": "other.py"})
    assert agent.record.reread_usd == 0
    await task(agent, output("file"), tool="Read", arguments={"file_path": FILE["file_path"]})
    assert agent.record.reread_usd > 0


async def test_the_note_is_the_same_when_the_client_wraps_the_result_in_a_list(start):
    agent = await written(await start(trimming()))
    agent.messages[2]["content"][0]["content"] = [{"type": "text", "text": "Saved."}]
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [[{"type": "text", "text": NOTE + "Saved."}]]
    assert_never_refused(agent.rig)


async def test_a_stored_trim_of_inputs_keeps_its_form(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=SHORT, thinking=None, max_tokens=9000)
    arguments = {"path": "a", "text": "word " * 4000}
    call = {"type": "tool_use", "id": "t1", "name": "Write", "input": arguments}
    await agent.say(CODE, reply=Reply([call]))
    await agent.give("other " * 2000, reply=Reply("Done."))
    await after_a_break(agent)
    assert b'{"path":"a"}' in agent.call.body
    assert results_in(agent.sent) == [
        "[tokenthrift: this Write call was made with its full input. That input and the output, "
        "12,000 characters, were later removed from the context to save space. Only this copy is "
        "affected. New calls need all their arguments.]"
    ]
    with closing(sqlite3.connect(rig.data_dir / "tokenthrift.db")) as db:
        rows = db.execute("SELECT detail FROM rewrites WHERE encoder = 'trim/2'").fetchall()
    assert {sha256(detail).hexdigest()[:12] for (detail,) in rows} == {"a1b0195ea2d0"}


async def test_the_thinking_that_a_trim_removes_is_counted(start):
    rig = await start(trimming())
    agent, direct = (Agent(rig, marker=SHORT, direct=each) for each in (False, True))
    for each in (agent, direct):
        await each.say(CODE, calls="Bash")
        await each.give(output("a", 1200), reply=Reply("Done.", thinking_tokens=3900))
        await after_a_break(each)
    removed = direct.prompt_tokens - agent.prompt_tokens
    assert removed > 4500
    assert agent.record.trims[0].tokens == pytest.approx(removed, rel=0.1)
    assert agent.record.tokens_trimmed == pytest.approx(removed, rel=0.1)


async def test_thinking_that_the_model_would_have_dropped_is_no_saving(start):
    rig = await start(trimming())
    fields = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 3950}}
    agent, direct = (
        Agent(rig, size=21_000, marker=SHORT, direct=d, **fields) for d in (False, True)
    )
    for each in (agent, direct):
        await each.say(CODE, calls="Bash")
        await each.give(output("a", 6000), reply=Reply("Done.", thinking_tokens=3900))
        await after_a_break(each)
    removed = direct.prompt_tokens - agent.prompt_tokens
    assert removed > 4500
    assert agent.record.trims[0].tokens == pytest.approx(removed, rel=0.1)
    assert agent.record.tokens_trimmed == pytest.approx(removed, rel=0.1)


async def test_a_budget_holds_in_one_long_tool_loop_with_few_batches_and_saves(start):
    rig = await start(trimming(budget_tokens=40_000))
    agent, sizes = Agent(rig, marker=SHORT), []
    await agent.say(CODE, calls="Bash")
    for number in range(70):
        await agent.give(output(number, 1200), calls="Bash")
        sizes.append(agent.prompt_tokens)
        assert forms(agent)[-5:] == ["whole"] * min(number + 1, 5)
        if agent.record.trims:
            assert len(thinking_in(agent.sent)) == 2  # Before the first result, and the open call.
    assert max(sizes) < 40_000
    assert 3 <= sum(len(record.trims) for record in rig.records) <= 6
    assert rig.total("actual_usd") < 0.95 * rig.total("baseline_usd")
    assert_never_refused(rig)


async def test_a_full_budget_does_not_force_a_small_batch(start):
    agent = Agent(await start(trimming(budget_tokens=40_000)), marker=SHORT)
    await task(agent, output("a", 6000), "done")
    await agent.say(f"yes, go on\n<system-reminder>{words(30_000)}</system-reminder>")
    await agent.say(DESIGN)
    assert forms(agent) == ["whole", "whole"]


TIGHT = trimming(budget_tokens=6000)
EVENTS = st.sampled_from(["step", "end", "bypass", "fork", "rewind", "resend", "pause", "restart"])


@settings(max_examples=4)
@given(st.lists(EVENTS, min_size=12, max_size=16), st.booleans())
def test_trimmed_inputs_draw_no_refusal_whatever_happens(events, is_manual):
    manual = {"model": "claude-sonnet-4-6", "thinking": {"type": "enabled", "budget_tokens": 1024}}

    async def scenario(rig):
        await rig.restart(TIGHT)
        agents = [Agent(rig, size=1200, marker=SHORT, **(manual if is_manual else {}))]
        for number, event in enumerate(["step"] * 10 + events):
            agent = agents[number % len(agents)]
            if event == "fork":
                agents.append(agent.fork())
            elif event == "rewind":
                del agent.messages[max(len(agent.messages) - 4, 0) :]
            elif event == "resend" and agent.messages:
                await agent.fork(keep=-1).send()
            elif event == "pause":
                await rig.idle(7200)
            elif event == "restart":
                await rig.restart(("lossless", TIGHT)[number % 2])
            options = {
                "calls": None if event == "end" else "Write",
                "arguments": {"file_path": f"{number}.py", "content": words(900)},
                "headers": BYPASS if event == "bypass" else None,
            }
            if agent.open_calls:
                await agent.give(output(number % 4, 600 * (number % 2)), **options)
            else:
                await agent.say(CODE, **options)
        assert any("content" not in each for body in rig.sent for each in inputs_in(body))
        assert_never_refused(rig)

    play(scenario)
