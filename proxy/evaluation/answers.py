"""What a model answered, read from a whole or a streamed reply."""

import json
import re
from typing import Any, Literal

from msgspec import Struct

from proxy.accounting.receipt import Receipt
from proxy.exact import loads_or_none
from proxy.replies import whole_reply

Status = Literal["complete", "truncated", "refused", "failed", "unavailable"]
"""`failed`: upstream rejected the request, or the model gave nothing that could be used.
`unavailable`: an infrastructure error, which says nothing about the model."""

_BY_STOP_REASON: dict[str, Status] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
    "server_timeout": "unavailable",
    "pause_turn": "unavailable",
}
_REJECTIONS = (400, 413, 422)
_ABOUT_THE_ACCOUNT = re.compile(rb"credit balance|usage limit|spend(ing)? limit", re.IGNORECASE)


class ToolCall(Struct, frozen=True):
    name: str
    input: str
    """JSON, with its keys sorted."""


class Answer(Struct, frozen=True, omit_defaults=True):
    """A reply without its thinking."""

    status: Status
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: dict[str, Any] = {}
    """As upstream reported it."""

    @property
    def is_complete(self) -> bool:
        return self.status == "complete"

    @property
    def receipt(self) -> Receipt:
        receipt = Receipt()
        receipt.read_message({"usage": self.usage})
        return receipt

    @property
    def shown(self) -> str:
        """The text, and then a line for each tool call."""
        calls = (f"[calls the tool {call.name} with {call.input}]" for call in self.calls)
        return "\n".join(filter(None, [self.text, *calls]))


UNAVAILABLE = Answer("unavailable")


def read_answer(status: int, reply: bytes, streamed: bool) -> Answer:
    """`streamed` says whether the reply is an event stream, whatever the request asked for."""
    if status in _REJECTIONS and not _ABOUT_THE_ACCOUNT.search(reply):
        return Answer("failed")
    message = loads_or_none(whole_reply(reply, streamed) or b"") if status == 200 else None
    if not isinstance(message, dict) or not isinstance(message.get("content"), list):
        return UNAVAILABLE
    usage = message["usage"] if isinstance(message.get("usage"), dict) else {}
    stop_reason = message.get("stop_reason")
    if streamed and not stop_reason:
        return Answer("unavailable", usage=usage)
    blocks = [block for block in message["content"] if isinstance(block, dict)]
    text = "".join(str(b.get("text") or "") for b in blocks if b.get("type") == "text").strip()
    calls = tuple(
        ToolCall(encodable(str(block.get("name"))), canonical_json(block.get("input")))
        for block in blocks
        if block.get("type") == "tool_use"
    )
    outcome = _BY_STOP_REASON.get(str(stop_reason or "end_turn"), "failed")
    if outcome == "complete" and not (text or calls):
        outcome = "failed"
    return Answer(outcome, encodable(text), calls, usage)


def canonical_json(value: Any) -> str:
    return encodable(json.dumps(value, sort_keys=True, ensure_ascii=False))


def encodable(text: str) -> str:
    """The text with any lone surrogate spelled out, so that it can be stored and sent."""
    return text.encode(errors="backslashreplace").decode()
