"""The table in docs/openai.md. The simulator refuses what each model refuses."""

import json

import pytest

from routing_rules.loader import load_rules
from tests.dialects.harness import (
    CHAT,
    RESPONSES,
    RULES,
    SCHEMA,
    Chat,
    Fixed,
    Responses,
    edge_over,
    post,
    sent,
    text,
    user,
)

NAMED = {"type": "function", "function": {"name": "weather"}}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
SUMMARIZED = {"type": "adaptive", "display": "summarized"}
HAIKU, OLD_HAIKU, OLD_SONNET = "claude-haiku-5-5", "claude-haiku-4-5", "claude-sonnet-4-6"


async def check(edge, simulator, dialect, given, expected, adapted):
    reply = await post(edge, dialect.path, dialect.body([user("Hi")], **given))
    assert reply.status == 200, await reply.read()
    assert {name: sent(simulator).get(name) for name in expected} == expected
    assert reply.headers.get("x-tokenthrift-adapted") == adapted


@pytest.mark.parametrize(
    ("given", "expected", "adapted"),
    [
        ({}, {"max_tokens": 64_000, "thinking": None, "tool_choice": None}, None),
        ({"max_tokens": 9, "max_completion_tokens": 99}, {"max_tokens": 99}, None),
        ({"max_tokens": 10**6}, {"max_tokens": 128_000}, "max_tokens"),
        ({"temperature": 0, "top_p": 0.5}, {"temperature": None}, "temperature, top_p"),
        ({"model": OLD_SONNET, "temperature": 0.5, "top_p": 1}, {"temperature": 0.5}, "top_p"),
        ({"model": OLD_SONNET, "temperature": 1.5}, {"temperature": None}, "temperature"),
        ({"stop": "END"}, {"stop_sequences": ["END"]}, None),
        ({"stop": ["\n", "END"]}, {"stop_sequences": ["END"]}, "stop"),
        (
            {"reasoning_effort": "xhigh"},
            {"output_config": {"effort": "xhigh"}, "thinking": SUMMARIZED},
            None,
        ),
        (
            {"reasoning_effort": "none"},
            {"output_config": {"effort": "low"}, "thinking": None},
            "reasoning_effort",
        ),
        (
            {"model": OLD_SONNET, "reasoning_effort": "xhigh"},
            {"output_config": {"effort": "high"}},
            "reasoning_effort",
        ),
        (
            {"model": OLD_HAIKU, "reasoning_effort": "high"},
            {"output_config": None, "thinking": None},
            "reasoning_effort",
        ),
        ({"tool_choice": "none"}, {"tool_choice": {"type": "none"}}, None),
        (
            {"parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            None,
        ),
        (
            {"tool_choice": "required"},
            {"tool_choice": None, "system": [text("You must answer by calling a tool.")]},
            "tool_choice",
        ),
        (
            {"tool_choice": NAMED},
            {"system": [text("You must answer by calling the tool `weather`.")]},
            "tool_choice",
        ),
        (
            {"model": HAIKU, "tool_choice": NAMED},
            {"tool_choice": {"type": "tool", "name": "weather"}, "system": None},
            None,
        ),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [NAMED]}}},
            {"system": [text("Call no tool other than `weather`.")]},
            "tool_choice",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
            {"output_config": {"format": FORMAT}},
            None,
        ),
        ({"response_format": {"type": "json_object"}}, {"output_config": None}, "json_object"),
        (
            {"seed": 1, "novelty": 2, "a\r\nb": 3, "user": "u", "n": 1},
            {"seed": None},
            "seed, novelty",
        ),
    ],
)
async def test_chat_parameters(edge, simulator, given, expected, adapted):
    await check(edge, simulator, Chat, given, expected, adapted)


@pytest.mark.parametrize(
    ("given", "expected", "adapted"),
    [
        (
            {"instructions": "Be brief.", "max_output_tokens": 50},
            {"system": [text("Be brief.")], "max_tokens": 50},
            None,
        ),
        (
            {"reasoning": {"effort": "high"}},
            {"output_config": {"effort": "high"}, "thinking": {"type": "adaptive"}},
            None,
        ),
        ({"reasoning": {"summary": "auto"}}, {"thinking": SUMMARIZED}, None),
        (
            {"text": {"format": FORMAT | {"name": "n"}, "verbosity": "low"}},
            {"output_config": {"format": FORMAT}},
            "verbosity",
        ),
        (
            {"model": HAIKU, "tool_choice": {"type": "function", "name": "weather"}},
            {"tool_choice": {"type": "tool", "name": "weather"}},
            None,
        ),
    ],
)
async def test_responses_parameters(edge, simulator, given, expected, adapted):
    await check(edge, simulator, Responses, given, expected, adapted)


@pytest.mark.parametrize("model", RULES.catalogue.ids)
async def test_every_model_accepts_the_usual_parameters(edge, model):
    history = [user("Hi"), {"role": "system", "content": "Be brief."}]
    usual = {"temperature": 0, "top_p": 0.9, "tool_choice": "required", "max_tokens": 10**6}
    for effort in (None, "none", "max"):
        body = Chat.body(history, model=model, reasoning_effort=effort, **usual)
        reply = await post(edge, CHAT, body)
        assert reply.status == 200, await reply.read()


@pytest.mark.parametrize(("name", "forced"), [("gpt-5-mini", True), ("auto", False)])
async def test_a_name_is_passed_on_and_adapted_for_what_it_stands_for(tmp_path, name, forced):
    rules = tmp_path / "rules.yaml"
    rules.write_text('version: 1\naliases: {"gpt-*-mini": haiku}\n')
    inner = Fixed()
    body = Chat.body([user("Hi")], model=name, tool_choice="required")
    await post(edge_over(inner, load_rules(str(rules))), CHAT, body)
    upstream = json.loads(inner.requests[0].body)
    assert (upstream["model"], "tool_choice" in upstream) == (name, forced)


@pytest.mark.parametrize(
    ("path", "given", "param"),
    [
        (CHAT, {"n": 2}, "n"),
        (CHAT, {"logprobs": True}, "logprobs"),
        (CHAT, {"logit_bias": {"1": 100}}, "logit_bias"),
        (CHAT, {"functions": [{"name": "f"}], "function_call": {"name": "g"}}, "function_call"),
        (CHAT, {"model": None}, "model"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"tool_choice": NAMED}, "tool_choice"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [user("Hi"), {"role": "narrator"}]}, "messages[1].role"),
        (CHAT, {"messages": [user([{"type": "input_audio"}])]}, "messages[0].content[0].type"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].id"),
        (RESPONSES, {"tools": [{"type": "functoin", "parameters": SCHEMA}]}, "tools[0].type"),
        (RESPONSES, {"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        (
            RESPONSES,
            {"input": [user([{"type": "input_image", "file_id": "file-1"}])]},
            "input[0].content[0].file_id",
        ),
    ],
)
async def test_what_cannot_be_adapted_is_refused_by_name(edge, simulator, path, given, param):
    reply = await post(edge, path, {"messages": [user("Hi")], "input": "Hi", **given})
    error = json.loads(await reply.read())["error"]
    assert (reply.status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert param in error["message"]
    assert not simulator.calls


@pytest.mark.parametrize(("model", "advised"), [("gpt-6-mini", True), ("claude-opus-9", False)])
async def test_an_unknown_foreign_model_points_at_aliases(edge, dialect, model, advised):
    reply = await post(edge, dialect.path, dialect.body([user("Hi")], model=model))
    message = json.loads(await reply.read())["error"]["message"]
    assert (reply.status, message.startswith(f"model: {model}")) == (404, True)
    assert ("aliases: {'gpt-*': sonnet}" in message) == advised
