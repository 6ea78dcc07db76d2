import asyncio
import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.http import Headers, Request, TransportError
from proxy.server.dialects import error_for
from proxy.simulator import Fault, Reply
from tests.dialects.harness import (
    CHAT,
    RESPONSES,
    SONNET,
    Chat,
    Fixed,
    Responses,
    answer,
    drain,
    edge_over,
    frames,
    post,
    user,
)


@pytest.mark.parametrize(
    ("method", "target"),
    [("POST", "/v1/messages?beta=true"), ("GET", CHAT), ("GET", "/v1/files")],
)
async def test_other_requests_pass_untouched(method, target):
    inner, request = Fixed(), Request(method, target, Headers(), b"{not json")
    assert await edge_over(inner).send(request) is inner.replies[0]
    assert inner.requests[0] is request


async def test_headers_cross_in_both_directions(dialect):
    inner = Fixed(*frames(), headers={"x-tokenthrift-model": SONNET, "content-length": "1"})
    own = {"user-agent": "agent/1", "x-tokenthrift-tier": "opus", "session-id": "s"}
    body = dialect.body([user("Hi")], prompt_cache_key="k", stream=True)
    reply = await post(edge_over(inner), dialect.path, body, **own, **{"content-length": "1"})
    assert inner.requests[0].target == "/v1/messages"
    assert dict(inner.requests[0].headers) == own | {
        "authorization": "Bearer key",
        "accept-encoding": "identity",
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    assert dict(reply.headers) == {
        "x-tokenthrift-model": SONNET,
        "content-type": "text/event-stream",
    }


async def test_the_cache_key_names_the_session_if_no_header_does(dialect):
    inner = Fixed()
    for key in ("thread-7", "a\r\nb", "é\ud800"):
        await post(edge_over(inner), dialect.path, dialect.body([user("Hi")], prompt_cache_key=key))
    plain, *hashed = (request.headers["x-tokenthrift-session"] for request in inner.requests)
    assert plain == "thread-7"
    assert len(set(hashed)) == 2 and all(map(str.isalnum, hashed))


@pytest.mark.parametrize(
    ("stop_reason", "chat", "responses"),
    [
        ("end_turn", "stop", None),
        ("stop_sequence", "stop", None),
        ("max_tokens", "length", {"reason": "max_output_tokens"}),
        ("pause_turn", "length", {"reason": "max_output_tokens"}),
        ("refusal", "content_filter", {"reason": "content_filter"}),
    ],
)
async def test_stop_reasons(edge, simulator, stop_reason, chat, responses):
    simulator.responder = lambda request: Reply(stop_reason=stop_reason)
    [choice] = (await answer(edge, CHAT, {"messages": [user("Hi")]}))["choices"]
    assert (choice["finish_reason"], choice["native_finish_reason"]) == (chat, stop_reason)
    response = await answer(edge, RESPONSES, {"input": "Hi"})
    assert response["incomplete_details"] == responses
    assert response["status"] == ("incomplete" if responses else "completed")


async def test_usage_counts_cached_tokens_into_the_prompt(edge, simulator):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 500}
    simulator.responder = lambda request: Reply(usage=usage, thinking_tokens=5, output_tokens=7)
    details = {"cached_tokens": 40, "cache_write_tokens": 500}
    assert (await answer(edge, CHAT, {"messages": [user("Hi")]}))["usage"] == {
        "prompt_tokens": 543,
        "prompt_tokens_details": details,
        "completion_tokens": 7,
        "completion_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 550,
    }
    assert (await answer(edge, RESPONSES, {"input": "Hi"}))["usage"] == {
        "input_tokens": 543,
        "input_tokens_details": details,
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 550,
    }


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (429, "Slow down", "rate_limit_exceeded"),
        (400, "prompt is too long: 9 tokens > 8 maximum", "context_length_exceeded"),
        (529, "Overloaded", "server_error"),
    ],
)
async def test_upstream_errors_keep_their_status_words_and_headers(
    edge, simulator, dialect, status, message, code
):
    simulator.fail_next(Fault(status=status, message=message, headers={"retry-after": "3"}))
    reply = await post(edge, dialect.path, dialect.body([user("Hi")], stream=True))
    error = json.loads(await reply.read())["error"]
    assert (reply.status, error["message"], error["code"]) == (status, message, code)
    assert reply.headers["retry-after"] == "3"
    assert reply.headers["x-request-id"].startswith("req_")


@pytest.mark.parametrize(
    ("status", "chunks", "expected"),
    [(503, [b"<h1>Down</h1>"], 503), (200, [b"{}"], 502), (200, [b"{", TransportError()], 502)],
)
async def test_a_reply_that_is_no_message_is_an_error(dialect, status, chunks, expected):
    edge = edge_over(Fixed(*chunks, status=status, content_type="text/html"))
    reply = await post(edge, dialect.path, dialect.body([user("Hi")]))
    assert reply.status == expected
    assert json.loads(await reply.read())["error"]["code"] == "server_error"


@pytest.mark.parametrize("body", [b"", b"[]", b'{"n":NaN}', b"\xff\xfe\xfd", b"[" * 100_000])
async def test_a_body_that_is_no_json_object_is_refused(edge, dialect, body):
    reply = await post(edge, dialect.path, body)
    assert reply.status == 400
    assert "JSON" in json.loads(await reply.read())["error"]["message"]


async def test_a_large_body_is_translated_whole(dialect):
    inner, words = Fixed(), "word " * 300_000
    await post(edge_over(inner), dialect.path, dialect.body([user(words)], stream=True))
    assert json.loads(inner.requests[0].body)["messages"][0]["content"][0]["text"] == words


@pytest.mark.parametrize("depth", [300, 600, 900, 1500])
async def test_deep_nesting_is_translated_or_refused(dialect, depth):
    body = json.dumps(dialect.body([user("Hi")], model=SONNET, stream=True))
    nested = "[" * depth + '"\\ud800"' + "]" * depth
    raw = body.replace('{"type": "string"}', nested).encode()
    reply = await post(edge_over(Fixed(*frames())), dialect.path, raw)
    assert (reply.status, (await drain(reply))[1]) in [(200, False), (400, False)]


async def test_a_body_that_arrives_in_pieces_is_limited(edge):
    async def endless():
        while True:
            yield b" " * 2**24

    assert (await edge.send(Request("POST", CHAT, Headers(), endless()))).status == 413


FULL = {
    "model": SONNET,
    "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "weather"}]},
    "reasoning": {"effort": "low"},
    "reasoning_effort": "low",
    "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
    "stop": ["x"],
    "temperature": 1,
}
PARTS = [
    {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
    {"type": "input_file", "file_data": "data:text/plain;base64,QQ=="},
]
CALL = {"name": "weather", "arguments": "{}"}
HISTORIES = {
    Chat: [
        user(PARTS),
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "function": CALL}],
            "reasoning_details": [{"data": "tokenthrift-v1.a.b"}],
        },
        Chat.result("a", PARTS),
    ],
    Responses: [
        user(PARTS),
        {"type": "function_call", "call_id": "a", **CALL},
        Responses.result("a", PARTS),
    ],
}


def slots(value):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield value, key
        if isinstance(member, dict | list):
            yield from slots(member)


@settings(max_examples=400)
@given(
    st.sampled_from([Chat, Responses]),
    st.integers(0, 10_000),
    st.sampled_from([None, True, -1, 1.5, 10**30, "", "\ud800", [], [[]], [None], {}, {"a": {}}]),
)
def test_a_wrong_value_anywhere_is_translated_or_refused(dialect, place, value):
    body = json.loads(json.dumps(dialect.body(HISTORIES[dialect], **FULL)))
    holder, key = (every := list(slots(body)))[place % len(every)]
    holder[key] = copy.deepcopy(value)

    async def send():
        reply = await post(edge_over(Fixed(*frames())), dialect.path, body | {"stream": True})
        return reply.status, (await drain(reply))[1]

    assert asyncio.run(send()) in [(200, False), (400, False)]


def test_the_gateways_own_errors_take_the_shape_of_the_path():
    openai, anthropic = (
        json.loads(error_for(path, 403, "permission_error", "no").body)
        for path in (RESPONSES, "/v1/messages")
    )
    error = {"type": "permission_error", "message": "tokenthrift: no"}
    assert openai == {"error": error | {"param": None, "code": None}}
    assert anthropic == {"type": "error", "error": error}


def test_importing_the_edge_loads_no_sdk():
    check = "import sys, proxy.server.dialects; print(*{'litellm', 'openai'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", check]).strip() == b""
