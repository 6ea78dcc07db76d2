"""Reads a Chat Completions request."""

from proxy.server.dialects.conversation import TurnBuilder, read_content, read_text, text_block
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.seals import Sealed, unseal
from proxy.server.dialects.tools import ClientTool
from proxy.server.dialects.translation import OpenAIRequest, refuse_any

_REFUSED = {
    "audio": "is not supported: Claude does not produce audio",
    "functions": "is not supported: use `tools`",
    "logit_bias": "is not supported: Claude takes no token biases",
    "logprobs": "is not supported: Claude gives no token probabilities",
    "top_logprobs": "is not supported: Claude gives no token probabilities",
}


def read_chat(request: Fields) -> OpenAIRequest:
    refuse_any(request, _REFUSED)
    if request.get("n", int) not in (None, 1):
        raise request.refusal("n", "must be 1: send one request for each answer")
    if not request.need("messages", list):
        raise request.refusal("messages", "must not be empty")
    limits = [request.get(name, int) for name in ("max_completion_tokens", "max_tokens")]
    effort = request.get("reasoning_effort", str)
    parsed = OpenAIRequest(
        request,
        output_format=request.child("response_format"),
        max_tokens=next((limit for limit in limits if limit is not None), None),
        effort=effort,
        show_thinking=effort is not None,
        stop_sequences=_stop_sequences(request),
    )
    for tool in request.children("tools"):
        parsed.tool_table.add(tool)
    if request.any("web_search_options") is not None:
        parsed.tool_table.add_web_search(request.child("web_search_options"))
    for message in request.children("messages"):
        _read_message(message, parsed.conversation)
    return parsed


def _stop_sequences(request: Fields) -> list[str]:
    stop = request.any("stop") or []
    sequences = stop if isinstance(stop, list) else [stop]
    if not all(isinstance(sequence, str) for sequence in sequences):
        raise request.refusal("stop", "must be a string or an array of strings")
    return sequences


def _read_message(message: Fields, conversation: TurnBuilder) -> None:
    match message.need("role", str):
        case "system" | "developer":
            conversation.instruct(read_text(message, "content"))
        case "user":
            conversation.say(read_content(message, "content"))
        case "tool":
            conversation.result(message.need("tool_call_id", str), read_content(message, "content"))
        case "assistant":
            _read_answer(message, conversation)
        case _:
            raise message.unsupported("role")


def _read_answer(message: Fields, conversation: TurnBuilder) -> None:
    """Reads an assistant message, putting its sealed blocks back in their places."""
    blocks = read_text(message, "content") or read_text(message, "refusal")
    details = (unseal(detail.any("data")) for detail in message.children("reasoning_details"))
    before_call: dict[int, list[Sealed]] = {}
    for sealed in filter(None, details):
        before_call.setdefault(sealed.calls_before, []).append(sealed)

    taken = 0
    for sealed in before_call.pop(0, ()):
        if len(blocks) == 1 and sealed.characters_before > taken:
            conversation.answer([text_block(blocks[0]["text"][taken : sealed.characters_before])])
            taken = sealed.characters_before
        conversation.restore(sealed)
    if taken:
        blocks[0]["text"] = blocks[0]["text"][taken:]
    conversation.answer(blocks)

    for index, call in enumerate(message.children("tool_calls")):
        for sealed in before_call.get(index, ()):
            conversation.restore(sealed)
        custom = call.get("type", str) == "custom"
        spec = call.child("custom" if custom else "function")
        tool = ClientTool(spec.need("name", str), custom=custom)
        conversation.call(call.need("id", str), tool.upstream_name, tool.arguments(spec))
