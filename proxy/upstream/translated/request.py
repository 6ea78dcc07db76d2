"""A Messages request as Chat Completions: litellm's translation, mended where it is not exact."""

import json
from typing import Any

from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter

from proxy import exact
from proxy.upstream.translated.reply import ChatRequest

# litellm takes any other field as one of its own options, `api_base` among them.
_TRANSLATED = (
    *("model", "max_tokens", "system", "messages", "tools", "tool_choice", "stop_sequences"),
    *("temperature", "top_p", "thinking", "output_config", "output_format"),
)
_SIGNED = ("thinking", "redacted_thinking")


def to_chat(body: bytes, provider_type: str) -> ChatRequest:
    request = json.loads(body)
    wanted: Any = {name: request[name] for name in _TRANSLATED if name in request}
    wanted["messages"] = [m for m in map(_without_thinking, request["messages"]) if m["content"]]
    translated, tool_names = LiteLLMAnthropicMessagesAdapter().translate_anthropic_to_openai(
        wanted, custom_llm_provider=provider_type
    )
    arguments: dict[str, Any] = dict(translated)
    inputs = _exact_inputs(body)
    for message in arguments["messages"]:
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = inputs.get(call["id"], call["function"]["arguments"])
    return ChatRequest(arguments, request.get("stream") is True, tool_names, frozenset(inputs))


def _without_thinking(message: dict[str, Any]) -> dict[str, Any]:
    """The message without thinking blocks, which only Claude can read."""
    if isinstance(message["content"], str):
        return message
    return message | {"content": [b for b in message["content"] if b["type"] not in _SIGNED]}


def _exact_inputs(body: bytes) -> dict[str, str]:
    """Each tool call's input, with its numbers as they were written."""
    return {
        block["id"]: exact.encode(block["input"]).decode()
        for message in exact.decode(body)["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == "tool_use"
    }
