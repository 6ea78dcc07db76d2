"""Why the edge does not translate with litellm. If this fails, litellm may have become exact."""

import json

import pytest

from tests.dialects.harness import SONNET, frames, text_stream, user
from tests.support.sandbox import sandboxed


@sandboxed
@pytest.mark.xdist_group("litellm")  # So that its bytecode is compiled once.
def test_litellm_is_inexact_in_every_direction(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    import httpx
    from litellm import ModelResponse
    from litellm.llms.anthropic.chat.handler import ModelResponseIterator
    from litellm.llms.anthropic.chat.transformation import AnthropicConfig
    from litellm.responses.litellm_completion_transformation.transformation import (
        LiteLLMCompletionResponsesConfig,
    )

    config = AnthropicConfig()

    # A Chat Completions request: a schema loses keywords, and arguments lose digits.
    schema = {"type": "object", "properties": {}, "minProperties": 1}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    call = {"name": "f", "arguments": '{"n":0.12345678901234567890123}'}
    messages = [
        user("Hi"),
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]
    parameters = config.map_openai_params({"tools": tools}, {}, SONNET, False)
    request = config.transform_request(SONNET, messages, parameters, {}, {})
    assert "minProperties" not in request["tools"][0]["input_schema"]
    assert json.dumps(request["messages"][1]["content"][0]["input"]) == '{"n": 0.12345678901234568}'

    # A Responses request: the tools that Codex sends by default vanish.
    added = {"type": "additional_tools", "tools": [{"type": "custom", "name": "exec"}]}
    to_chat = (
        LiteLLMCompletionResponsesConfig.transform_responses_api_request_to_chat_completion_request
    )
    assert "exec" not in repr(to_chat(SONNET, [added, user("Hi")], {}))

    # A whole reply: numbers are respelled.
    body = """{"model": "m", "stop_reason": "tool_use", "usage": {},
        "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1.10}}]}"""
    raw = httpx.Response(200, content=body)
    reply = config.transform_parsed_response(raw.json(), raw, ModelResponse())
    assert reply.choices[0].message.tool_calls[0].function.arguments == '{"n": 1.1}'

    # A stream: one that stops half-way ends without an error.
    lines = b"".join(frames(text_stream("Hel", "lo"))[:3]).decode().splitlines()
    chunks = list(ModelResponseIterator(iter(lines), sync_stream=True))
    assert "Hel" in repr(chunks)
