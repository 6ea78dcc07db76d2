"""Reads a Responses request."""

from proxy.server.dialects.conversation import TurnBuilder, read_content, read_text
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.seals import unseal
from proxy.server.dialects.tools import ClientTool
from proxy.server.dialects.translation import OpenAIRequest, refuse_any

_NOTHING_IS_STORED = "is not supported: the gateway stores nothing, so send the whole conversation"
_REFUSED = {
    "background": "is not supported: the gateway stores nothing, so wait for the reply",
    "conversation": _NOTHING_IS_STORED,
    "previous_response_id": _NOTHING_IS_STORED,
    "prompt": _NOTHING_IS_STORED,
    "top_logprobs": "is not supported: Claude gives no token probabilities",
}


def read_responses(request: Fields) -> OpenAIRequest:
    refuse_any(request, _REFUSED)
    if not request.any("input"):
        raise request.refusal("input", "is required")
    reasoning, text = request.child("reasoning"), request.child("text")
    parsed = OpenAIRequest(
        request,
        output_format=text.child("format"),
        max_tokens=request.get("max_output_tokens", int),
        effort=reasoning.get("effort", str),
        show_thinking=reasoning.get("summary", str) not in (None, "none"),
        left_out=text.unread(),
    )
    for tool in request.children("tools"):
        parsed.tool_table.add(tool)
    parsed.conversation.instruct(read_text(request, "instructions"))
    if isinstance(request.any("input"), str):
        parsed.conversation.say(read_content(request, "input"))
    else:
        for item in request.children("input"):
            _read_item(item, parsed)
    return parsed


def _read_item(item: Fields, parsed: OpenAIRequest) -> None:
    conversation = parsed.conversation
    match item.get("type", str) or "message":
        case "message":
            _read_message(item, conversation)
        case "agent_message":
            conversation.say(read_content(item, "content"))
        case "function_call" | "custom_tool_call" as kind:
            custom = kind == "custom_tool_call"
            tool = ClientTool(item.need("name", str), item.get("namespace", str), custom)
            conversation.call(item.need("call_id", str), tool.upstream_name, tool.arguments(item))
        case "function_call_output" | "custom_tool_call_output":
            conversation.result(item.need("call_id", str), read_content(item, "output"))
        case "reasoning":
            if sealed := unseal(item.any("encrypted_content")):
                conversation.restore(sealed)
        case "additional_tools":
            for definition in item.children("tools"):
                parsed.tool_table.add(definition)
        case "web_search_call":
            pass  # Only a notice: the search and its results travel sealed.
        case "item_reference":
            raise item.refusal("id", _NOTHING_IS_STORED)
        case _:
            raise item.unsupported("type")


def _read_message(message: Fields, conversation: TurnBuilder) -> None:
    match message.need("role", str):
        case "system" | "developer":
            conversation.instruct(read_text(message, "content"))
        case "user":
            conversation.say(read_content(message, "content"))
        case "assistant":
            conversation.answer(read_text(message, "content"))
        case _:
            raise message.unsupported("role")
