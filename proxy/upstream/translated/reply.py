"""A Chat Completions reply as a Messages one, which Claude must later accept as history.

So it has no reasoning, which would lack a signature, no blank text, and no repeated tool ID.
"""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from proxy import exact, sse
from proxy.exact import Json

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_TOOL_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_CHUNKS_PER_PING = 16


class ChatRequest(NamedTuple):
    arguments: Json
    """For `litellm.acompletion`."""
    is_streamed: bool
    tool_names: Mapping[str, str]
    """The real name of each tool whose name was shortened."""
    used_ids: frozenset[str]


@dataclass(slots=True)
class _ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


class ReplyWriter:
    """Writes the Messages reply. Text streams; tool calls may interleave, so they go last."""

    def __init__(self, request: ChatRequest) -> None:
        self._request = request
        self._id = f"msg_{secrets.token_hex(12)}"
        self._chunks = 0
        self._blank = ""
        self._in_text = False
        self._calls: dict[int, _ToolCall] = {}
        self._finish_reason = ""
        self._usage: Json = {}

    def whole(self, completion: Json) -> bytes:
        text = self._read(completion, "message")
        tools = list(self._tool_blocks())
        content = [{"type": "text", "text": text}, *tools] if text.strip() else tools
        return exact.encode(self._message(content, self._stop_reason(tools), _usage(self._usage)))

    def add(self, chunk: Json) -> bytes:
        events = []
        if not self._chunks:
            events.append(_event("message_start", message=self._message([], None, _usage({}))))
        self._chunks += 1
        text, self._blank = self._blank + self._read(chunk, "delta"), ""
        if text.strip() and not self._in_text:
            self._in_text = True
            block = {"type": "text", "text": ""}
            events.append(_event("content_block_start", index=0, content_block=block))
        if text and self._in_text:
            delta = {"type": "text_delta", "text": text}
            events.append(_event("content_block_delta", index=0, delta=delta))
        else:
            self._blank = text
            if self._chunks % _CHUNKS_PER_PING == 0:
                events.append(_event("ping"))  # Clients give up on a silent stream.
        return b"".join(events)

    def finish(self) -> bytes:
        if not self._finish_reason:
            raise ValueError("the stream ended before the reply was complete")
        events = [_event("content_block_stop", index=0)] if self._in_text else []
        tools = list(self._tool_blocks())
        for index, block in enumerate(tools, len(events)):
            text = exact.encode(block["input"]).decode()
            delta = {"type": "input_json_delta", "partial_json": text}
            events += [
                _event("content_block_start", index=index, content_block=block | {"input": {}}),
                _event("content_block_delta", index=index, delta=delta),
                _event("content_block_stop", index=index),
            ]
        ending = {"stop_reason": self._stop_reason(tools), "stop_sequence": None}
        events.append(_event("message_delta", delta=ending, usage=_usage(self._usage)))
        return b"".join([*events, _event("message_stop")])

    def _read(self, part: Json, key: str) -> str:
        """Takes in a completion or a chunk of one, and returns its text."""
        self._usage = part.get("usage") or self._usage
        choice = (part.get("choices") or [{}])[0]
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        said = choice.get(key) or {}
        for position, piece in enumerate(said.get("tool_calls") or ()):
            index = piece.get("index") or 0 if key == "delta" else position
            call, function = self._calls.setdefault(index, _ToolCall()), piece.get("function") or {}
            call.id = call.id or piece.get("id") or ""
            call.name = call.name or function.get("name") or ""
            call.arguments += function.get("arguments") or ""
        return said.get("content") or ""

    def _tool_blocks(self) -> Iterator[Json]:
        used = set(self._request.used_ids)
        for _, call in sorted(self._calls.items()):
            text = call.arguments.strip() or ("" if self._finish_reason == "length" else "{}")
            arguments = exact.decode_object(text.encode(errors="surrogatepass"))
            if arguments is None and self._finish_reason == "length":
                continue
            if arguments is None:
                raise ValueError("the model called a tool with something other than a JSON object")
            is_usable = _TOOL_ID.fullmatch(call.id) and call.id not in used
            used.add(call_id := call.id if is_usable else f"toolu_{secrets.token_hex(12)}")
            name = self._request.tool_names.get(call.name, call.name)
            yield {"type": "tool_use", "id": call_id, "name": name, "input": arguments}

    def _stop_reason(self, tools: list[Json]) -> str:
        return _STOP_REASONS.get(self._finish_reason, "tool_use" if tools else "end_turn")

    def _message(self, content: list[Json], stop_reason: str | None, usage: Json) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self._request.arguments["model"],
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": usage,
        }


def _usage(reported: Json) -> Json:
    """Anthropic's usage from OpenAI's, which counts cached tokens within the prompt."""
    details = reported.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_creation_tokens") or 0
    return {
        "input_tokens": max((reported.get("prompt_tokens") or 0) - read - written, 0),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": reported.get("completion_tokens") or 0,
    }


def _event(kind: str, **fields: Any) -> bytes:
    return sse.frame(kind, exact.encode({"type": kind, **fields}))
