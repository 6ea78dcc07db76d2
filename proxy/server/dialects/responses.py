"""The Responses dialect: reading a request, and writing its reply."""

from proxy import exact, sse
from proxy.exact import Json, present
from proxy.server.dialects.conversation import TurnBuilder, read_content, read_text
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.reply import DialectWriter, ReplyEnd
from proxy.server.dialects.seals import unseal
from proxy.server.dialects.tools import ClientTool
from proxy.server.dialects.translation import OpenAIRequest, refuse_any

_NOTHING_IS_STORED = "is not supported: the gateway stores nothing, so send the whole conversation"
_REFERENCE = (
    "refers to a stored item, and the gateway stores nothing. Set `store: false`, so that the"
    " client sends whole items. In the Vercel AI SDK, that is"
    " `providerOptions: { openai: { store: false } }`"
)
_OF_HOSTED_TOOLS = ("_call", "_call_output", "tool_search_output")
_REFUSED = {
    "background": "is not supported: the gateway stores nothing, so wait for the reply",
    "conversation": _NOTHING_IS_STORED,
    "previous_response_id": _NOTHING_IS_STORED,
    "prompt": _NOTHING_IS_STORED,
    "top_logprobs": "is not supported: Claude gives no token probabilities",
}

_INCOMPLETE_REASONS = {"refused": "content_filter", "cut_short": "max_output_tokens"}
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": None,
    "parallel_tool_calls": True,
    "reasoning": None,
    "text": None,
    "tool_choice": "auto",
    "tools": [],
}
_CALL_EVENTS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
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
            raise item.refusal("id", _REFERENCE)
        case kind if kind.endswith(_OF_HOSTED_TOOLS) or kind.startswith("mcp_"):
            item.note_adapted(kind)  # From turns that OpenAI served.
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


class ResponsesWriter(DialectWriter):
    def __init__(self, request: Fields, created: int) -> None:
        super().__init__(request, created)
        self._echo = _ECHOED | present(**{name: request.values.get(name) for name in _ECHOED})
        self._state: Json = {"status": "in_progress", "error": None, "incomplete_details": None}
        self._sequence = 0
        self._output: list[Json] = []
        self._item: Json = {}
        """The item being written, which joins `_output` when it is closed."""
        self._pieces: list[str] = []
        self._annotations: list[Json] = []

    def start(self, message_id: str, model: str) -> None:
        super().start(message_id, model)
        self._event("response.created", response=self.document())
        self._event("response.in_progress", response=self.document())

    def keep_alive(self) -> None:
        # Codex's idle timer counts events, not comments.
        if self._sequence:
            # Some SDKs replace their copy of the response with this one.
            output = [*self._output, self._item_so_far()] if self._item else self._output
            self._event("response.in_progress", response=self.document() | {"output": output})
        else:
            super().keep_alive()

    def text(self, piece: str) -> None:
        if self._item.get("type") != "message":
            self._open("msg", type="message", role="assistant", status="in_progress", content=[])
            self._item_event("content_part.added", content_index=0, part=self._text_part())
        self._pieces.append(piece)
        self._item_event("output_text.delta", content_index=0, delta=piece, logprobs=[])

    def cite(self, url: str, title: str, length: int) -> None:
        end = sum(map(len, self._pieces))
        citation = {"url": url, "title": title, "start_index": end - length, "end_index": end}
        self._annotations.append({"type": "url_citation", **citation})
        self._item_event(
            "output_text.annotation.added",
            content_index=0,
            annotation_index=len(self._annotations) - 1,
            annotation=self._annotations[-1],
        )

    def thought(self, piece: str) -> None:
        self._open_reasoning()
        if not self._pieces:
            part = {"type": "summary_text", "text": ""}
            self._item_event("reasoning_summary_part.added", summary_index=0, part=part)
        self._pieces.append(piece)
        self._item_event("reasoning_summary_text.delta", summary_index=0, delta=piece)

    def sealed(self, token: str) -> None:
        self._open_reasoning()
        self._item["encrypted_content"] = token
        self._close()

    def searched(self, query: str) -> None:
        action = {"type": "search", "query": query}
        self._open("ws", type="web_search_call", status="in_progress", action=action)
        self._close()

    def open_call(self, call_id: str, tool: ClientTool) -> None:
        prefix, kind = ("ctc", "custom_tool_call") if tool.custom else ("fc", "function_call")
        _, field = _CALL_EVENTS[kind]
        call = present(call_id=call_id, name=tool.name, namespace=tool.namespace)
        self._open(prefix, type=kind, status="in_progress", **call, **{field: ""})

    def call_input(self, piece: str) -> None:
        self._pieces.append(piece)
        event, _ = _CALL_EVENTS[self._item["type"]]
        self._item_event(f"{event}.delta", delta=piece)

    def close_call(self, *, whole: bool) -> None:
        event, field = _CALL_EVENTS[self._item["type"]]
        self._item[field] = "".join(self._pieces)
        if whole:
            self._item_event(f"{event}.done", **{field: self._item[field]})
            self._close()
        else:
            # Never announced as done: Codex would run half a patch or half a script.
            self._output.append(self._item | {"status": "incomplete"})
            self._item = {}

    def finish(self, outcome: ReplyEnd) -> None:
        reason = _INCOMPLETE_REASONS.get(outcome.ending)
        status = "incomplete" if reason else "completed"
        self._close(status)
        self._state |= {
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "native_finish_reason": outcome.stop_reason,
            "usage": {
                "input_tokens": outcome.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": outcome.cached_tokens,
                    "cache_write_tokens": outcome.cache_write_tokens,
                },
                "output_tokens": outcome.output_tokens,
                "output_tokens_details": {"reasoning_tokens": outcome.thinking_tokens},
                "total_tokens": outcome.prompt_tokens + outcome.output_tokens,
            },
        }
        self._event(f"response.{status}", response=self.document())

    def fail(self, error: Json) -> None:
        code, message = error["code"] or error["type"], error["message"]
        self._state |= {"status": "failed", "error": {"code": code, "message": message}}
        # The SDK raises on the first of these and Codex on the second.
        self._event("error", code=code, message=message, param=None, error=error)
        self._event("response.failed", response=self.document())

    def document(self) -> Json:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "store": False,
            **self._echo,
            "output": self._output,
            **self._state,
        }

    def _open(self, id_prefix: str, **item: object) -> None:
        self._close()
        self._item = {"id": f"{id_prefix}_{self._id}_{len(self._output)}", **item}
        self._pieces, self._annotations = [], []
        self._event("response.output_item.added", output_index=len(self._output), item=self._item)

    def _open_reasoning(self) -> None:
        if self._item.get("type") != "reasoning":
            self._open("rs", type="reasoning", summary=[])

    def _close(self, status: str = "completed") -> None:
        item = self._item
        if not item:
            return
        if item["type"] == "message":
            item["content"] = [part := self._text_part()]
            self._item_event("output_text.done", content_index=0, text=part["text"], logprobs=[])
            self._item_event("content_part.done", content_index=0, part=part)
        elif item["type"] == "reasoning" and self._pieces:
            item["summary"] = [part := {"type": "summary_text", "text": "".join(self._pieces)}]
            self._item_event("reasoning_summary_text.done", summary_index=0, text=part["text"])
            self._item_event("reasoning_summary_part.done", summary_index=0, part=part)
        if "status" in item:
            item["status"] = status
        self._event("response.output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)
        self._item = {}

    def _item_so_far(self) -> Json:
        item, text = self._item, "".join(self._pieces)
        if item["type"] == "message":
            return item | {"content": [self._text_part()]}
        if item["type"] == "reasoning":
            return item | {"summary": [{"type": "summary_text", "text": text}]}
        return item | {_CALL_EVENTS[item["type"]][1]: text}

    def _text_part(self) -> Json:
        text = "".join(self._pieces)
        return {"type": "output_text", "text": text, "annotations": self._annotations}

    def _item_event(self, name: str, **fields: object) -> None:
        place = {"item_id": self._item["id"], "output_index": len(self._output)}
        self._event(f"response.{name}", **place, **fields)

    def _event(self, name: str, **fields: object) -> None:
        data = exact.encode({"type": name, "sequence_number": self._sequence, **fields})
        self._sequence += 1
        self._frames.append(sse.frame(name, data))
