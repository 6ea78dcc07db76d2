"""Refuses a history whose turns are out of order. Adjacent messages of one role are one turn."""

from proxy.simulator.request import Message, ParsedRequest
from proxy.simulator.wire import Refusal

_MAX_MESSAGES = 100_000


def check_turns(request: ParsedRequest) -> None:
    messages = request.conversation.messages
    if not 0 < len(messages) <= _MAX_MESSAGES:
        raise Refusal(f"messages: between 1 and {_MAX_MESSAGES} messages are required")
    _check_system_messages(request)
    _check_tool_pairing(messages)
    _check_prefill(request)


def _ends_in_server_tool(message: Message) -> bool:
    kind = message.blocks[-1].type if message.blocks else ""
    return kind == "server_tool_use" or kind.endswith("_tool_result")


def _check_system_messages(request: ParsedRequest) -> None:
    previous = None
    for index, message in enumerate(request.conversation.messages):
        if message.role == "system":
            if not request.spec.system_messages:
                raise Refusal(f"messages.{index}: role 'system' is not supported on this model")
            if not message.has_other_content:
                continue
            if previous is None or (
                previous.role == "assistant" and not _ends_in_server_tool(previous)
            ):
                raise Refusal(f"messages.{index}: role 'system' must follow a user turn")
        elif message.role == "user" and previous is not None and previous.role == "system":
            raise Refusal(
                f"messages.{index}: role 'system' must end the array or precede an assistant turn"
            )
        previous = message


def _check_tool_pairing(messages: list[Message]) -> None:
    unanswered: list[str] = []
    asked_at = 0
    for index, message in enumerate(messages):
        if message.role == "assistant":
            if unanswered and messages[index - 1].role != "assistant":
                raise _missing_results(asked_at, unanswered)
            if message.calls:
                unanswered += message.calls
                asked_at = index
            continue
        for place, call_id in enumerate(message.results):
            if call_id not in unanswered:
                raise Refusal(
                    f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{call_id}. Each `tool_use` block in the previous message takes one result."
                )
            if place < message.leading_results:
                unanswered.remove(call_id)
        if unanswered and message.has_other_content:
            raise _missing_results(asked_at, unanswered)
    if unanswered:
        raise _missing_results(asked_at, unanswered)


def _missing_results(index: int, call_ids: list[str]) -> Refusal:
    return Refusal(
        f"messages.{index}: `tool_use` ids were found without `tool_result` blocks "
        f"immediately after: {', '.join(call_ids)}"
    )


def _check_prefill(request: ParsedRequest) -> None:
    messages = request.conversation.messages
    last = next((m for m in reversed(messages) if m.role != "system" or m.has_other_content), None)
    if last is None:
        raise Refusal("messages: at least one user message is required")
    if last.role != "assistant" or _ends_in_server_tool(last):
        return
    if not request.spec.prefill or request.thinking_type == "enabled":
        raise Refusal(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )
