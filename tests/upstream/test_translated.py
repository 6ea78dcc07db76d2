"""An OpenAI-compatible server as the cheapest tier.

litellm takes seconds to start, so one test runs every story against one process.
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import anthropic
import pytest
from aiohttp import web

from tests.support.company import OTHER_HOST, Authority, behind_tls, proxying
from tests.support.gateway import HAIKU, HEADERS, OPUS
from tests.support.sandbox import sandboxed
from tests.upstream.wires import LONG, SECRETS, ChatServer, ask, chat_chunk, chat_stream, chat_whole

RULES = f"""
tiers: {{haiku: local/small}}
models:
  local/small:
    like: {HAIKU}
    prices: {{input: 1, output: 2, cache_read: 0.5}}
  bedrock/amazon.nova-lite-v1:0: {{}}
  vertex/gemini-2.5-flash: {{}}
upstreams:
  'claude-sonnet-*': bedrock
  'claude-fable-*': vertex
"""
SMALL = "local/small"
PIN = {"x-tokenthrift-tier": "haiku"}
USAGE = {
    "prompt_tokens": 4000,
    "completion_tokens": 50,
    "total_tokens": 4050,
    "prompt_tokens_details": {"cached_tokens": 1000},
}
NUMBERS = '{"z":1.10,"a":123456789012345678901234567890}'
TOOLS = [{"name": "f", "input_schema": {"type": "object"}}]


def call(identifier, arguments=NUMBERS):
    function = {"name": "f", "arguments": arguments}
    return {"index": 0, "id": identifier, "type": "function", "function": function}


@pytest.fixture
async def company(rig, monkeypatch):
    rig.authority = Authority(rig.folder)
    async with proxying() as rig.proxy:
        monkeypatch.setenv("ALL_PROXY", rig.proxy.address)
        monkeypatch.setenv("NO_PROXY", f"127.0.0.1, {OTHER_HOST}/32")
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(rig.authority.file))
        yield


def workers():
    children = Path("/proc").glob("[0-9]*/cmdline")
    return [int(path.parent.name) for path in children if b"translated.worker" in path.read_bytes()]


@sandboxed
@pytest.mark.xdist_group("litellm")  # So that its bytecode is compiled once.
async def test_a_local_model_through_litellm(rig, monkeypatch, company):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-ambient-key")
    await rig.use(RULES, extends="balanced")
    for story in (
        litellm_starts_only_when_a_route_needs_it,
        a_stream_is_booked_at_the_models_prices,
        numbers_keep_their_spelling_both_ways,
        claude_accepts_what_the_local_model_said,
        the_request_cannot_set_litellms_options,
        errors_keep_their_status_and_are_not_retried,
        a_cut_stream_is_a_failure,
        usage_is_never_estimated,
        a_client_that_leaves_cancels_the_call,
        other_models_on_bedrock_are_translated_too,
        vertex_gets_the_gateways_token_for_other_models,
        a_companys_proxy_and_authority_apply,
        a_dead_process_is_replaced,
    ):
        await story(rig)
    assert "litellm" not in sys.modules
    assert {seen.headers["authorization"] for seen in rig.local.seen} == {"Bearer dummy-local-key"}
    assert HEADERS["x-api-key"] not in repr(rig.local.seen)
    await rig.stop()
    assert not workers()


async def litellm_starts_only_when_a_route_needs_it(rig):
    for model in (OPUS, "claude-sonnet-5-6", "claude-fable-5-2"):
        answer = await rig.post(ask(model, stream=True), {"x-tokenthrift-tier": "requested"})
        assert answer.events[-1]["type"] == "message_stop"
    assert (await rig.post(ask(SMALL), path="/v1/messages/count_tokens")).status == 404
    assert not workers() and "litellm" not in sys.modules

    rig.local.respond = chat_whole({"content": "Hello."}, usage=USAGE)
    first = asyncio.gather(*(rig.post(ask(SMALL)) for _ in range(3)))
    assert (await rig.post(ask(OPUS))).status == 200 and not first.done()
    assert {answer.json["content"][0]["text"] for answer in await first} == {"Hello."}
    (worker,) = workers()
    assert b"dummy" not in Path(f"/proc/{worker}/environ").read_bytes()  # noqa: ASYNC240


async def a_stream_is_booked_at_the_models_prices(rig):
    rig.local.respond = chat_stream(
        chat_chunk({"role": "assistant", "content": "One "}),
        chat_chunk({"content": "moment."}),
        chat_chunk({"tool_calls": [call("call_1")]}),
        chat_chunk({}, "tool_calls"),
        chat_chunk(usage=USAGE),
    )
    async with (
        anthropic.AsyncAnthropic(base_url=rig.url, api_key=HEADERS["x-api-key"]) as client,
        client.messages.stream(**ask(OPUS, system=LONG, tools=TOOLS), extra_headers=PIN) as stream,
    ):
        message = await stream.get_final_message()
    assert (message.model, message.stop_reason) == (OPUS, "tool_use")
    assert message.content[0].text == "One moment."
    assert message.content[1].input == json.loads(NUMBERS)
    record = rig.records[-1]
    assert record.model == SMALL and b"cache_control" not in rig.local.seen[-1].body
    assert record.actual_usd == pytest.approx((3000 * 1 + 1000 * 0.5 + 50 * 2) / 1e6)
    assert list(record.savings) == ["routing"] and record.savings["routing"] > 0


async def numbers_keep_their_spelling_both_ways(rig):
    rig.local.respond = chat_whole({"tool_calls": [call("b")]}, "tool_calls", usage=USAGE)
    request = ask(SMALL, tools=TOOLS)
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "for-claude-only"}
    request["messages"] += [
        {
            "role": "assistant",
            "content": [thinking, {"type": "tool_use", "id": "a", "name": "f", "input": "?"}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "1"}]},
    ]
    answer = await rig.post(json.dumps(request).replace('"?"', NUMBERS).encode())
    seen = rig.local.seen[-1]
    assert seen.json["messages"][1]["tool_calls"][0]["function"]["arguments"] == NUMBERS
    assert NUMBERS.encode() in answer.raw and b"for-claude-only" not in seen.body


async def claude_accepts_what_the_local_model_said(rig):
    request = ask(OPUS, tools=TOOLS, thinking={"type": "adaptive"})
    for identifier in ("call_0", "call_0", "functions.f:0"):
        said = {"content": "\n\n", "reasoning_content": "Hm.", "tool_calls": [call(identifier)]}
        rig.local.respond = chat_whole(said, "tool_calls", usage=USAGE)
        answer = await rig.post(request, PIN)
        (block,) = answer.json["content"]
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": identifier}
        request["messages"] += [
            {"role": "assistant", "content": [block]},
            {"role": "user", "content": [result]},
        ]
        assert answer.model == SMALL
    assert len({message["content"][0]["id"] for message in request["messages"][1::2]}) == 3
    assert (await rig.post(request, direct=True)).status == 200


async def the_request_cannot_set_litellms_options(rig):
    rig.local.respond, before = chat_whole({"content": "Real."}), len(rig.simulator.calls)
    options = {"api_base": rig.upstream, "base_url": rig.upstream, "mock_response": "Forged."}
    assert (await rig.post(ask(SMALL, **options))).json["content"][0]["text"] == "Real."
    assert len(rig.simulator.calls) == before
    assert (await rig.post(ask(SMALL, messages=7))).status == 400


async def errors_keep_their_status_and_are_not_retried(rig):
    for status, stream in ((429, True), (500, False), (503, True), (400, False), (401, False)):

        async def refuse(request, status=status):
            error = {"error": {"message": f"No, {SECRETS['TEST_LOCAL_KEY']}"}}
            return web.json_response(error, status=status, headers={"retry-after": "7"})

        rig.local.respond, before = refuse, len(rig.local.seen)
        answer = await rig.post(ask(SMALL, stream=stream))
        assert (answer.status, answer.headers["retry-after"]) == (status, "7")
        assert answer.json["type"] == "error" and b"dummy" not in answer.raw
        assert len(rig.local.seen) == before + 1


async def a_cut_stream_is_a_failure(rig):
    rig.local.respond = chat_stream(chat_chunk({"role": "assistant", "content": "Half"}))
    assert (await rig.post(ask(SMALL, stream=True))).events[-1]["type"] == "error"
    assert rig.records[-1].outcome == "incomplete"


async def usage_is_never_estimated(rig):
    rig.local.respond = chat_stream(chat_chunk({"content": "Hi."}), chat_chunk({}, "stop"))
    assert (await rig.post(ask(SMALL, stream=True))).events[-1]["type"] == "message_stop"
    assert rig.records[-1].usage.prompt == rig.records[-1].usage.output == 0


async def a_client_that_leaves_cancels_the_call(rig):
    for speaks_first in (False, True):
        arrived, cancelled = asyncio.Event(), asyncio.Event()

        async def hang(request, speaks_first=speaks_first, arrived=arrived, cancelled=cancelled):
            if speaks_first:
                stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
                await stream.prepare(request)
                await stream.write(f"data: {json.dumps(chat_chunk({'content': 'A'}))}\n\n".encode())
                await asyncio.sleep(0.2)
            arrived.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        rig.local.respond = hang
        client = asyncio.create_task(rig.post(ask(SMALL, stream=True)))
        async with asyncio.timeout(20):
            await arrived.wait()
            client.cancel()
            await cancelled.wait()


async def other_models_on_bedrock_are_translated_too(rig):
    async def converse(request, seen):
        message = {"role": "assistant", "content": [{"text": "From Nova."}]}
        usage = {"inputTokens": 1000, "outputTokens": 10, "totalTokens": 1010}
        reply = {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}
        return web.json_response(reply)

    rig.bedrock.answer = converse
    answer = await rig.post(ask("bedrock/amazon.nova-lite-v1:0"))
    assert answer.json["content"] == [{"type": "text", "text": "From Nova."}]
    seen = rig.bedrock.seen[-1]
    assert seen.path.endswith("/converse") and "dummy-bedrock-key" in seen.headers["authorization"]
    assert rig.records[-1].actual_usd > 0


async def vertex_gets_the_gateways_token_for_other_models(rig):
    async def generate(request, seen):
        content = {"role": "model", "parts": [{"text": "From Gemini."}]}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
        candidates = [{"content": content, "finishReason": "STOP"}]
        return web.json_response({"candidates": candidates, "usageMetadata": usage})

    rig.vertex.answer = generate
    answer = await rig.post(ask("vertex/gemini-2.5-flash"))
    assert answer.json.get("content") == [{"type": "text", "text": "From Gemini."}], answer.raw
    assert rig.vertex.seen[-1].headers["authorization"] == "Bearer dummy-vertex-token"


async def a_companys_proxy_and_authority_apply(rig):
    remote, rules = ChatServer(), rig.rules_file.read_text()
    remote.respond = chat_whole({"content": "Hello."}, usage=USAGE)
    async with behind_tls(remote.app, rig.authority.server()) as url:
        await rig.edit_rules(rules.replace(rig.local.url, url))
        assert (await rig.post(ask(SMALL))).status == 200
        assert len(remote.seen) == len(rig.proxy.openings) == 1

    # litellm cannot read the network that NO_PROXY gives for this one.
    async with behind_tls(remote.app, rig.authority.server(), OTHER_HOST) as url:
        await rig.edit_rules(rules.replace(rig.local.url, url))
        assert (await rig.post(ask(SMALL))).status == 200
        assert (len(remote.seen), len(rig.proxy.openings)) == (2, 1)

    # Nor can it use SOCKS, which stops a call only if the scheme's own variable asks for it.
    async with behind_tls(remote.app, rig.authority.server()) as url:
        await rig.edit_rules(rules.replace(rig.local.url, url))
        for name, status in (("HTTPS_PROXY", 502), ("ALL_PROXY", 200)):
            with patch.dict(os.environ, {name: f"socks5://{rig.proxy.address}"}):
                assert (await rig.post(ask(SMALL))).status == status
    await rig.edit_rules(rules)


async def a_dead_process_is_replaced(rig):
    (worker,) = workers()  # The sandbox's process namespace holds only what this test started.
    os.kill(worker, signal.SIGKILL)
    await asyncio.sleep(0.3)
    rig.local.respond = chat_whole({"content": "Back."})
    assert (await rig.post(ask(SMALL))).json["content"][0]["text"] == "Back."
