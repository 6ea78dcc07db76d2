"""Why some of the work is not left to litellm. If this fails, litellm may have become exact."""

import json

import pytest

from proxy.upstream.translated.process import QUIET
from tests.support.gateway import OPUS
from tests.support.sandbox import sandboxed
from tests.upstream.wires import SECRETS, ask, chat_chunk, chat_stream, chat_whole

HISTORY = """[
  {"role": "user", "content": "Hi"},
  {"role": "assistant", "content": [
    {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1.10}}]},
  {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]}
]"""
TOOLS = [{"name": "f", "input_schema": {"type": "object"}}]


@sandboxed
@pytest.mark.xdist_group("litellm")  # So that its bytecode is compiled once.
async def test_where_litellm_is_inexact(rig, monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    import litellm

    for story in (claude_on_bedrock, claude_on_vertex, a_chat_request, a_chat_reply):
        await story(litellm, rig)


async def claude_on_bedrock(litellm, rig):
    request = ask(f"bedrock/global.anthropic.{OPUS}", messages=json.loads(HISTORY), tools=TOOLS)
    request |= {
        "api_base": rig.bedrock.url,
        "aws_region_name": "us-east-1",
        "aws_access_key_id": SECRETS["TEST_AWS_ID"],
        "aws_secret_access_key": SECRETS["TEST_AWS_SECRET"],
    }
    beta = {"anthropic-beta": "new-2027-01-01"}
    await litellm.anthropic_messages(**request, novel="field", extra_headers=beta)
    sent = rig.bedrock.seen[-1].body
    assert b'"n": 1.1}' in sent.replace(b'":1', b'": 1')
    assert b"novel" not in sent and b"new-2027-01-01" not in sent


async def claude_on_vertex(litellm, rig):
    from litellm.anthropic_beta_headers_manager import filter_and_transform_beta_headers
    from litellm.llms.anthropic.messages.native.utils import AnthropicMessagesRequestUtils

    kept = AnthropicMessagesRequestUtils.get_requested_anthropic_messages_optional_param(
        params={"max_tokens": 9, "novel": "field"}, model=OPUS, custom_llm_provider="vertex_ai"
    )
    assert kept == {"max_tokens": 9}
    assert filter_and_transform_beta_headers(["new-2027-01-01"], "vertex_ai") == []


async def a_chat_request(litellm, rig):
    from litellm.llms.anthropic.messages.adapters.transformation import (
        LiteLLMAnthropicMessagesAdapter,
    )

    request = ask("small", messages=json.loads(HISTORY), api_base="from the client")
    request["messages"][1]["content"][:0] = [
        {"type": "thinking", "thinking": "t", "signature": "s"}
    ]
    translated, _ = LiteLLMAnthropicMessagesAdapter().translate_anthropic_to_openai(request)
    said = translated["messages"][1]
    assert said["tool_calls"][0]["function"]["arguments"] == '{"n": 1.1}'
    assert said["thinking_blocks"][0]["signature"] == "s"
    assert translated["api_base"] == "from the client"


async def a_chat_reply(litellm, rig):
    request = ask("hosted_vllm/small", api_base=f"{rig.local.url}/v1", api_key="dummy")
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n":1.10}'}}
    rig.local.respond = chat_whole({"reasoning_content": "Hm.", "tool_calls": [call]}, "tool_calls")
    thinking, tool = (await litellm.anthropic_messages(**request))["content"]
    assert thinking["type"] == "thinking" and not thinking.get("signature")
    assert json.dumps(tool["input"]) == '{"n": 1.1}'

    # The server reports no usage, and an estimate takes its place.
    rig.local.respond = chat_stream(chat_chunk({"content": "Hi."}), chat_chunk({}, "stop"))
    stream = await litellm.acompletion(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert [chunk async for chunk in stream][-1].usage.prompt_tokens > 0
