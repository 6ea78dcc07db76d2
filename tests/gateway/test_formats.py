import json

import pytest
import toon_format

from proxy.simulator import Reply
from tests.support.agent import DESIGN, TOOLS, Agent, results_in, rules, table, unmarked

NESTED = {"order": {"id": 7, "lines": [{"sku": "a"}, {"note": {"gift": True}}], "tags": ["x", "y"]}}


def compact(source):
    return json.dumps(json.loads(source), separators=(",", ":"))


async def sent_for(rig, result, tool="list_orders"):
    agent = Agent(rig)
    await agent.say(DESIGN, calls=tool)
    await agent.give(result)
    return results_in(agent.sent)[0]


async def test_a_table_becomes_toon_under_a_one_line_legend(lossless):
    legend, _, rows = (await sent_for(lossless, table())).partition("\n")
    assert "TOON" in legend
    assert toon_format.loads(rows) == json.loads(table())
    record = lossless.records[-1]
    assert record.savings["formats"] > 0
    assert record.tokens_saved.keys() == {"toon"}


async def test_other_json_and_short_tables_become_compact(lossless):
    for source in (json.dumps(NESTED, indent=4), table(rows=3)):
        assert await sent_for(lossless, source) == compact(source)


async def test_a_result_in_parts_keeps_its_parts(lossless):
    parts = [{"type": "text", "text": "Found:"}, {"type": "text", "text": table(rows=3)}]
    expected = [parts[0], {"type": "text", "text": compact(table(rows=3))}]
    assert await sent_for(lossless, parts) == expected


async def test_long_records_on_one_line_all_survive(lossless):
    records = [{"id": n, "description": f'Part {n}, "quoted": ' + "word " * 160} for n in range(5)]
    sent = await sent_for(lossless, json.dumps(records))
    decoded = toon_format.loads(sent.partition("\n")[2]) if "TOON" in sent else json.loads(sent)
    assert decoded == records


async def test_what_is_not_json_stays_as_it_is(lossless):
    for source in ("a.py:3:  x = {1: 2}\n", table()[:-1], table() + "\nDone.", '{"a": NaN}'):
        assert await sent_for(lossless, source) == source


async def test_results_of_file_shell_and_edit_tools_stay_exact(start):
    rig = await start("aggressive")
    for tool in ("Read", "Bash", "Edit", "Grep", "str_replace_based_edit_tool"):
        assert await sent_for(rig, table(), tool) == table()


async def test_rules_choose_per_tool(start):
    per_tool = {"Bash": "json", "list_*": "keep", "search": "json"}
    rig = await start(rules(formats={"tools": per_tool}))
    assert await sent_for(rig, table(), "Bash") == compact(table())
    assert await sent_for(rig, table(), "search") == compact(table())
    assert await sent_for(rig, table(), "list_orders") == table()


@pytest.mark.parametrize("setting", [{"toon_min_rows": 31}, {"toon_min_saving": 0.9}])
async def test_toon_needs_enough_rows_and_a_clear_win(start, setting):
    assert await sent_for(await start(rules(formats=setting)), table()) == compact(table())


async def test_one_setting_turns_rewrites_off(start):
    assert await sent_for(await start(rules(formats={"enabled": False})), table()) == table()


@pytest.mark.parametrize("opted_in", [False, True])
async def test_json_in_the_users_own_text_stays_unless_the_rules_opt_in(start, opted_in):
    agent = Agent(await start(rules("lossless", formats={"user_text": opted_in})))
    await agent.say(table())
    assert (agent.sent["messages"][0]["content"][0]["text"] != table()) == opted_in


async def test_each_prompt_begins_with_the_last_and_tools_and_system_never_change(start):
    rig = await start("aggressive")
    agent = Agent(rig)
    await agent.say(DESIGN, calls="list_orders")
    head = unmarked(agent.fork(keep=0).body)
    for turn in range(12):
        before, size = unmarked(agent.sent), agent.prompt_tokens
        await agent.give(table(start=turn) if turn % 2 else "{}", calls="list_orders")
        assert unmarked(agent.sent)[: len(before)] == before
        assert before[: len(TOOLS) + 1] == head
        assert agent.read == size


@pytest.mark.parametrize("stream", [False, True])
async def test_thinking_passes_unchanged_both_ways(lossless, stream):
    thoughts = [
        {"type": "thinking", "thinking": table()},
        {"type": "thinking", "thinking": ""},
        {"type": "redacted_thinking", "data": "opaque"},
    ]
    call = {"type": "tool_use", "name": "list_orders", "input": {"filter": table(rows=6)}}
    agent = Agent(lossless, stream=stream, max_tokens=9000)
    await agent.say(DESIGN, reply=Reply([*thoughts, call]))
    said = agent.messages[1]
    assert [block.get("thinking") for block in said["content"]] == [table(), "", None, None]
    await agent.give(table())
    assert agent.sent["messages"][1] == said
    assert not lossless.refusals
