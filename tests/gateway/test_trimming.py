"""Repeats become references and stale results are cleared, without ever drawing a refusal."""

import json
import random
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from proxy.prompt.blocks import salted_hash
from proxy.simulator import Fault, Reply
from tests.support.agent import (
    BYPASS,
    CODE,
    DESIGN,
    LOOKUP,
    Agent,
    blocks_in,
    results_in,
    rules,
    table,
)
from tests.support.gateway import OPUS
from tests.support.simulated_api import words

MARKER = {"type": "ephemeral"}
CLEARED, REFERENCE = "was removed from the context", "is identical to that of your earlier"


def trimming(**trim):
    return rules("lossless", trim={"enabled": True, **trim}, cache={"ttl": "client"})


def output(name, tokens=3000):
    return f"{name}\n{words(tokens)}"


async def task(agent, *outputs, prompt=CODE, tool="Bash", arguments=None):
    await agent.say(prompt, calls=tool, arguments=arguments)
    for text in outputs[:-1]:
        await agent.give(text, calls=tool, arguments=arguments)
    await agent.give(outputs[-1])


def forms(agent):
    return [
        "cleared" if CLEARED in text else "reference" if REFERENCE in text else "whole"
        for text in results_in(agent.sent)
    ]


def thinking_in(body):
    return [place for place, block in blocks_in(body) if block.get("type") == "thinking"]


def assert_never_refused(rig):
    assert [call.error for call in rig.simulator.calls if call.error] == []
    assert not any(record.dropped_thinking for record in rig.records)


async def cleared_once(rig, **options):
    """An agent whose first three results were cleared when its cache had gone cold."""
    agent = Agent(rig, marker=MARKER, **options)
    await task(agent, *(output(name) for name in "abcd"))
    rig.clock.now += 7200
    await agent.say(DESIGN)
    assert forms(agent) == ["cleared", "cleared", "cleared", "whole"]
    return agent


async def test_only_aggressive_trims(start):
    for preset, expected in (("balanced", "whole"), ("aggressive", "reference")):
        agent = Agent(await start(preset))
        await task(agent, output("a"), output("a"))
        assert forms(agent) == ["whole", expected]


async def test_a_repeat_becomes_a_reference_that_names_its_target_and_keeps_the_cache(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER)
    await task(agent, output("a"), "small", "small", output("a"))
    assert forms(agent) == ["whole", "whole", "whole", "reference"]
    assert agent.messages[1]["content"][-1]["id"] in results_in(agent.sent)[-1]
    assert agent.written < 1000
    (event,) = agent.record.trims
    assert (event.strategy, event.results) == ("reference", 1)
    assert event.usd < 0 < agent.record.savings["trimming"]


async def test_a_reread_after_a_failed_edit_is_sent_in_full(start):
    agent = Agent(await start(trimming()))
    path = {"file_path": "app.py"}
    await agent.say(CODE, calls="Read", arguments=path)
    await agent.give(output("app"), calls="Edit", arguments=path)
    await agent.give("String to replace not found", failed=True, calls="Read", arguments=path)
    await agent.give(output("app"))
    assert forms(agent) == ["whole"] * 3


async def test_no_reference_is_made_under_server_side_clearing(start):
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    beta = {"anthropic-beta": "context-management-2025-06-27"}
    agent = Agent(await start(trimming()), context_management=edits, headers=beta)
    await task(agent, output("a"), output("a"))
    assert forms(agent) == ["whole", "whole"]


async def test_the_content_comes_back_when_the_client_clears_the_target(start):
    rig = await start(trimming())
    agent = Agent(rig, thinking=None)
    await agent.say(CODE, reply=Reply([{"type": "tool_use", "name": "Bash", "input": {}}]))
    await agent.give(output("a"), reply=Reply([{"type": "tool_use", "name": "Bash", "input": {}}]))
    await agent.give(output("a"))
    agent.messages[2]["content"][0]["content"] = "[cleared by the client]"
    await agent.say(LOOKUP)
    assert results_in(agent.sent)[1] == output("a")
    assert [event.strategy for event in agent.record.trims] == ["restore"]
    await agent.say(LOOKUP)
    assert agent.record.trims == ()
    assert_never_refused(rig)


async def test_stale_results_go_when_the_cache_is_cold_with_the_thinking_after_them(start):
    rig = await start(trimming())
    agent = await cleared_once(rig)
    assert thinking_in(agent.sent) == ["messages[1][0]"]
    placeholder = results_in(agent.sent)[0]
    assert "Bash" in placeholder
    assert f"{len(output('a')):,} characters" in placeholder
    assert "again with the same input" in placeholder
    assert [event.strategy for event in agent.record.trims] == ["cold_cache"]

    before = agent.prompt_tokens
    await agent.say("yes, go on")
    assert thinking_in(agent.sent) == ["messages[1][0]", "messages[11][0]"]
    assert agent.read == before
    assert_never_refused(rig)


async def test_a_warm_cache_is_not_rewritten_for_a_small_gain(start):
    agent = Agent(await start(trimming()), marker=MARKER)
    await task(agent, output("a", 6000), "done")
    await agent.say(f"yes, go on\n<system-reminder>{words(30_000)}</system-reminder>")
    await agent.say(DESIGN)
    assert forms(agent) == ["whole", "whole"]
    (decision,) = (d for d in agent.record.decisions if d.topic == "trimming")
    assert decision.choice == "keep"
    assert {option.name for option in decision.options} == {"keep", "clear"}


async def test_a_warm_cache_is_rewritten_when_that_pays_back(start):
    agent = Agent(await start(trimming()), marker=MARKER, size=15_000)
    await task(agent, *(output(name, 21_000) for name in "abcdef"), "done")
    await agent.say(DESIGN)
    assert [event.strategy for event in agent.record.trims] == ["payback"]


async def test_inside_a_tool_loop_a_full_budget_trims_only_with_drop_block(start):
    rig = await start(trimming(budget_tokens=40_000))
    agent = Agent(rig, marker=MARKER)
    await task(agent, output("a", 6000), output("b", 6000), "done")
    await agent.say(f"yes, go on\n<system-reminder>{words(12_000)}</system-reminder>")
    await agent.say(DESIGN, calls="Bash")
    await agent.give(output("c", 9000), calls="Bash")
    assert forms(agent) == ["cleared", "cleared", "whole", "whole"]
    assert [event.strategy for event in agent.record.trims] == ["budget"]
    assert thinking_in(agent.sent)[-1] == f"messages[{len(agent.sent['messages']) - 2}][0]"
    for step in (agent.give("ok"), agent.say(LOOKUP)):
        await step
        assert agent.sent["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert_never_refused(rig)


async def test_what_survives(start):
    rig = await start(trimming(keep_tools=["list_*"]))
    agent = Agent(rig, marker=MARKER)
    await task(agent, output("kept tool"), tool="list_orders")
    hot = {"file_path": "hot.py"}
    await task(agent, *(output(f"v{n}") for n in range(3)), tool="Read", arguments=hot)
    await task(agent, output("current"), output("task"), "done", prompt=DESIGN)
    rig.clock.now += 7200
    await agent.say("yes, go on")
    assert forms(agent) == ["whole", "cleared", "cleared", "whole", "whole", "whole", "whole"]
    assert agent.sent["system"] == agent.body["system"]


async def test_a_reference_never_points_at_something_cleared(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER)
    await task(agent, output("a"), output("b", 6000), output("b", 6000), output("a"))
    rig.clock.now += 7200
    await agent.say(DESIGN)
    assert forms(agent) == ["whole", "cleared", "cleared", "reference"]


async def test_a_trim_holds_through_restarts_presets_bypass_and_a_new_key(start):
    rig = await start(trimming())
    agent = await cleared_once(rig)
    for preset, headers in (
        ("observe", {}),
        ("balanced", BYPASS),
        ("lossless", {"x-api-key": "k"}),
    ):
        await rig.restart(preset)
        await agent.say(DESIGN, headers=headers)
        assert forms(agent) == ["cleared", "cleared", "cleared", "whole"]
    await rig.post(agent.body | {"max_tokens": None}, path="/v1/messages/count_tokens")
    assert CLEARED.encode() in rig.simulator.calls.pop().body
    assert_never_refused(rig)


async def test_a_fork_from_before_a_trim_keeps_the_history_its_thinking_was_signed_over(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER)
    await task(agent, *(output(name) for name in "abcd"))
    branch = agent.fork()
    await agent.say("yes")
    await branch.say("yes, go on")
    rig.clock.now += 7200
    await agent.say(DESIGN)
    assert "cleared" in forms(agent)
    await branch.say("yes, go on")
    assert forms(branch) == ["whole"] * 4
    assert_never_refused(rig)


@pytest.mark.parametrize(
    ("first_seen", "header"),
    [
        ("bypassed", "x-session-id"),
        ("under other rules", "x-api-key"),
        ("as history", "x-session-id"),
    ],
)
async def test_a_point_that_went_untrimmed_is_not_trimmed_when_it_is_resent(
    start, first_seen, header
):
    rig = await start("lossless" if first_seen == "under other rules" else trimming())
    agent = Agent(rig, marker=MARKER, direct=first_seen == "as history")
    await task(agent, *(output(name) for name in "abcd"))
    await agent.say(DESIGN, headers=BYPASS if first_seen == "bypassed" else None)
    resent = agent.fork(-1)
    agent.direct = resent.direct = False
    if first_seen == "as history":
        await agent.say("yes", headers=BYPASS)
    await rig.restart(trimming())
    rig.clock.now += 7200
    await resent.send(headers={header: "another"})
    await agent.say("yes", headers=BYPASS)
    assert forms(resent) == forms(agent) == ["whole"] * 4
    assert_never_refused(rig)


@pytest.mark.parametrize(
    ("dropped", "resends", "expected"),
    [
        (slice(0, 2), True, ["whole", "cleared", "cleared", "cleared", "whole"]),
        (slice(0, 6), False, ["cleared", "cleared", "cleared", "whole"]),
        (slice(7, 9), False, ["whole", "cleared", "cleared", "whole"]),
    ],
    ids=["first exchange", "first result", "a cleared result"],
)
async def test_a_trim_holds_when_the_client_drops_earlier_messages(
    start, dropped, expected, resends
):
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER)
    await agent.say("Hello.")
    await task(agent, "small")
    await task(agent, *(output(name) for name in "abcd"))
    rig.clock.now += 7200
    await agent.say(DESIGN)
    del agent.messages[dropped]
    for message in agent.messages:  # The client's own edit has made this thinking invalid.
        message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    if resends:
        agent.messages.pop()
        await agent.send(headers=BYPASS)
        assert forms(agent) == expected
    for _ in range(2):
        await agent.say("yes", headers=BYPASS)
        assert forms(agent) == expected
        await rig.restart("lossless")
    assert_never_refused(rig)


async def test_conversations_with_the_same_tool_ids_share_no_decision(start):
    rig = await start(trimming())
    calls = [Reply([{"type": "tool_use", "id": n, "name": "Bash", "input": {}}]) for n in "12"]
    for said, headers, expected in (
        ("One.", BYPASS, "whole"),
        ("Two.", {}, "reference"),
        ("Three.", BYPASS, "whole"),
    ):
        agent = Agent(rig, headers=headers)
        await agent.say(said, reply=calls[0])
        await agent.give(output("a"), reply=calls[1])
        await agent.give(output("a"))
        await agent.say("yes")
        assert forms(agent) == ["whole", expected]


async def test_a_refused_trim_is_withdrawn(start):
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER)
    await task(agent, *(output(name) for name in "abcd"))
    rig.clock.now += 7200
    rig.simulator.fail_next(Fault(status=400))
    await agent.say(DESIGN)
    assert agent.record.withdrawn == ("trimming",)
    await rig.restart("lossless")
    await agent.say(LOOKUP)
    assert forms(agent) == ["whole"] * 4


async def test_a_reread_is_charged_against_the_trim(start):
    rig = await start(trimming())
    agent = await cleared_once(rig)
    await task(agent, output("new"), prompt="yes, go on")
    assert agent.record.reread_usd == 0
    await task(agent, output("a"), prompt="yes, go on")
    record = agent.record
    assert forms(agent)[-1] == "whole"
    assert record.savings["trimming"] < 0 < record.reread_usd
    assert sum(record.savings.values()) == pytest.approx(record.baseline_usd - record.actual_usd)


async def test_the_client_is_made_to_compact_before_its_own_history_overflows(start):
    small = json.loads(trimming()) | {"models": {OPUS: {"window": 30_000}}}
    rig = await start(json.dumps(small))
    agent = await cleared_once(rig)
    await agent.say(CODE, calls="Bash")
    answer = await agent.give(output("more", 12_000), status=400)
    assert answer.json["error"]["message"].startswith("prompt is too long: ")
    await agent.send(headers={"x-claude-code-request-class": "compaction"})
    assert forms(agent)[0] == "cleared"
    # Without the gateway the client would have compacted, so no more than the window is counted.
    assert agent.record.baseline_usd <= 30_000 * 5e-6 + agent.record.usage.output * 20e-6


async def test_one_setting_turns_all_new_rewrites_off(start):
    agent = Agent(await start(rules("aggressive", rewrites=False)))
    await task(agent, table(), table(), tool="list_orders")
    assert results_in(agent.sent) == [table(), table()]


async def test_trimming_can_be_limited_by_a_condition(start):
    rig = await start(trimming(when={"header": {"x-team": "search"}}))
    for team, expected in (("search", "reference"), ("billing", "whole")):
        agent = Agent(rig, headers={"x-team": team})
        await task(agent, output("a"), output("a"))
        assert forms(agent)[-1] == expected


async def test_a_stored_trim_keeps_its_form(start):
    """The record, its keys, the names in it and the placeholders' words must outlive an upgrade."""
    rig = await start(trimming())
    agent = Agent(rig, marker=MARKER, thinking=None)
    call = [
        Reply([{"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {}}]) for n in "123"
    ]
    await agent.say(CODE, reply=call[0])
    await agent.give("word " * 4000, reply=call[1])
    await agent.give("other " * 2000, reply=call[2])
    await agent.give("other " * 2000, reply=Reply("Done."))
    rig.clock.now += 7200
    await agent.say(DESIGN)
    assert results_in(agent.sent)[::2] == [
        "[tokenthrift: the output of this Bash call, 20,000 characters, was removed from the "
        "context to save space. Only this copy is affected. If you need it and the call is safe to "
        "repeat, call Bash again with the same input.]",
        "[tokenthrift: this output is identical to that of your earlier Bash call t2, which is "
        "above in full, so it is not repeated here.]",
    ]
    with closing(sqlite3.connect(rig.data_dir / "tokenthrift.db")) as db:
        details = dict(db.execute("SELECT key, detail FROM rewrites WHERE encoder = 'trim/1'"))
    names = [
        "trim at\x00d4e4d8b07582f50e5a1f8f40ba4c09ae",
        "trim at\x001155f10482ac8e4ca1661d6327d1c68a",
        "trim near\x00f305487e51d7f70c21cd329ed50ac815\x000\x00t3",
        "trim near\x00087d065f029412c6ca6e481505d46c71\x001\x00t3",
    ]
    assert details.keys() == {salted_hash(rig.server.store.salt, name) for name in names}
    assert sorted({sha256(detail).hexdigest()[:12] for detail in details.values()}) == [
        "6d9cc3f22099",
        "f537cc99cd1f",
    ]


async def test_two_hundred_requests_with_trims_and_restarts_draw_no_refusal(start):
    text = rules("aggressive", trim={"budget_tokens": 30_000})
    rig, draw = await start(text), random.Random(1)
    agent = Agent(rig, size=1500)
    for number in range(200):
        calls = draw.choice(["Bash", "Read", "Write", "list_orders", None])
        if agent.open_calls:
            written = {"file_path": f"{number % 9}.py", "content": output(number, 600)}
            arguments = written if calls == "Write" else None
            await agent.give(output(draw.randrange(25), 600), calls=calls, arguments=arguments)
        else:
            await rig.idle(draw.choice([10, 10, 400, 9000]))
            await agent.say(draw.choice([CODE, DESIGN, LOOKUP, "yes, go on"]), calls=calls)
        if number % 30 == 29:
            await rig.restart(draw.choice([text, text, "lossless"]) if number < 150 else text)
    strategies = [event.strategy for record in rig.records for event in record.trims]
    assert len(strategies) - strategies.count("reference") >= 3
    assert "reference" in strategies
    assert b"with its full input" in agent.call.body
    assert_never_refused(rig)
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


async def test_the_baseline_of_trimmed_traffic_matches_a_direct_run(start):
    rig = await start(trimming())
    bills = []
    for direct in (False, True):
        agent = Agent(rig, marker=MARKER, direct=direct, headers={"x-api-key": str(direct)})
        already = rig.simulator.total_usd
        for round_ in range(4):
            await task(agent, *(output(f"{round_}{name}") for name in "abca"))
            rig.clock.now += 7200
        bills.append(rig.simulator.total_usd - already)
    assert bills[0] < 0.8 * bills[1]
    assert rig.total("baseline_usd") == pytest.approx(bills[1], rel=0.03)


async def test_a_share_of_sessions_is_held_out_unchanged(start):
    rig = await start(rules(holdout=0.5))
    arms = set()
    for session in range(24):
        agent = Agent(rig, headers={"x-tokenthrift-session": str(session)}, size=600)
        for _ in range(2):
            await agent.say(LOOKUP)
            is_unchanged = agent.sent == agent.body | {"messages": agent.messages[:-1]}
            assert is_unchanged == (agent.record.arm == "holdout")
            arms.add((session, agent.record.arm))
    assert len(arms) == 24
    assert {arm for _, arm in arms} == {"holdout", "treated"}
