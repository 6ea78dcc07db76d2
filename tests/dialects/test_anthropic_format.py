"""Claude's own tools and blocks, posted to Chat Completions as Cursor does."""

import pytest

from proxy.simulator import Reply
from tests.dialects.harness import CHAT, SCHEMA, Chat, answer, post, sent, text, tool_use, user

MARKER = {"cache_control": {"type": "ephemeral"}}
TOOL = {"name": "weather", "description": "Looks.", "input_schema": SCHEMA}
PICTURE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


async def test_a_history_in_claudes_shape_arrives_as_it_was(edge, simulator):
    calls = [tool_use(city="Oslo") | {"id": "toolu_a"}, tool_use() | {"id": "toolu_b"}]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_a", "content": [text("Rain"), PICTURE]},
        {"type": "tool_result", "tool_use_id": "toolu_b", "content": "No", "is_error": True},
    ]
    history = [
        user([text("Look"), PICTURE]),
        {"role": "assistant", "content": [text("Looking."), *calls]},
        user([results[0], results[1] | MARKER, text("And?")]),
    ]
    tools = [TOOL | MARKER, {"type": "bash_20250124", "name": "bash"}]
    body = {"system": [text("Be brief.")], "stop_sequences": ["END"], "tools": tools}
    reply = await post(edge, CHAT, body | {"messages": history})
    assert (reply.status, reply.headers["x-tokenthrift-adapted"]) == (200, "anthropic_format")
    assert sent(simulator).items() >= (body | {"messages": history}).items()


@pytest.mark.parametrize("tool", [TOOL, TOOL | {"type": "custom"}])
async def test_the_call_comes_back_as_a_function_call(edge, simulator, tool):
    simulator.script(Reply([tool_use(city="Oslo")]))
    said = Chat.said(await answer(edge, CHAT, {"tools": [tool], "messages": [user("Go")]}))
    assert Chat.calls(said)[0][1] == {"name": "weather", "arguments": '{"city":"Oslo"}'}


async def test_foreign_thinking_and_a_repeated_call_are_left_out(edge, simulator):
    use = tool_use() | {"id": "a"}
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "other"}, use]
    twice = [{"id": "a", "function": {"name": "weather", "arguments": "{}"}}]
    said = {"role": "assistant", "content": content, "tool_calls": twice}
    reply = await post(edge, CHAT, Chat.body([user("Go"), said, Chat.result("a", "Rain")]))
    assert reply.headers["x-tokenthrift-adapted"] == "anthropic_format, thinking"
    assert sent(simulator)["messages"][1]["content"] == [use]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "none"},
        {"type": "any"},
        {"type": "tool", "name": "weather"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ],
)
async def test_tool_choice(edge, simulator, choice):
    await answer(edge, CHAT, Chat.body([user("Go")], model="claude-haiku-5-5", tool_choice=choice))
    assert sent(simulator)["tool_choice"] == choice
