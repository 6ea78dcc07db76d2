"""The Chat Completions dialect: reading a request, and writing its reply."""

from functools import partial

from proxy import exact
from proxy.exact import Json, present
from proxy.server.dialects import seals
from proxy.server.dialects.conversation import (
    ANTHROPIC_FORMAT,
    TurnBuilder,
    is_blank,
    read_content,
    read_text,
    text_block,
)
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.reply import DialectWriter, ReplyEnd
from proxy.server.dialects.seals import Sealed, unseal
from proxy.server.dialects.tools import ClientTool
from proxy.server.dialects.translation import OpenAIRequest, refuse_any

_REFUSED = {
    "audio": "is not supported: Claude does not produce audio",
    "logit_bias": "is not supported: Claude takes no token biases",
    "logprobs": "is not supported: Claude gives no token probabilities",
    "top_logprobs": "is not supported: Claude gives no token probabilities",
}

_FINISH_REASONS = {"finished": "stop", "refused": "content_filter", "cut_short": "length"}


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
        stop_sequences=_stop_sequences(request, "stop"),
        uses_functions=_uses_functions(request),
    )
    for tool in request.children("tools"):
        parsed.tool_table.add(tool)
    for function in request.children("functions"):
        function.note_adapted("functions")
        parsed.tool_table.add_function(function)
    if request.any("web_search_options") is not None:
        parsed.tool_table.add_web_search(request.child("web_search_options"))
    for index, message in enumerate(request.children("messages")):
        _read_message(message, index, parsed.conversation)
    if ANTHROPIC_FORMAT in request.adapted:
        # In any other request these are unknown parameters, which OpenAI would not act on.
        system = read_text(request, "system")
        parsed.conversation.system[:0] = [block for block in system if not is_blank(block)]
        parsed.stop_sequences += _stop_sequences(request, "stop_sequences")
    return parsed


def _uses_functions(request: Fields) -> bool:
    """Whether the client uses the older form of tools: one call to a reply, with no ID."""
    return bool(request.any("functions")) and not request.any("tools")


def _stop_sequences(request: Fields, name: str) -> list[str]:
    stop = request.any(name) or []
    sequences = stop if isinstance(stop, list) else [stop]
    if not all(isinstance(sequence, str) for sequence in sequences):
        raise request.refusal(name, "must be a string or an array of strings")
    return sequences


def _read_message(message: Fields, index: int, conversation: TurnBuilder) -> None:
    match message.need("role", str):
        case "system" | "developer":
            conversation.instruct(read_text(message, "content"))
        case "user":
            conversation.say(read_content(message, "content", partial(_take_result, conversation)))
        case "tool":
            conversation.result(message.need("tool_call_id", str), read_content(message, "content"))
        case "assistant":
            _read_answer(message, conversation)
            if message.any("function_call") and not message.any("tool_calls"):
                call = message.child("function_call")
                tool = ClientTool(call.need("name", str))
                conversation.call(f"function_{index}", tool.upstream_name, tool.arguments(call))
        case "function":
            conversation.result(f"function_{index - 1}", read_content(message, "content"))
        case _:
            raise message.unsupported("role")


def _take_result(conversation: TurnBuilder, part: Fields) -> bool:
    """Reads a part if it is Claude's `tool_result`, as Cursor sends it."""
    if part.any("type") != "tool_result":
        return False
    part.note_adapted(ANTHROPIC_FORMAT)
    blocks = read_content(part, "content")
    is_error = bool(part.get("is_error", bool))
    conversation.result(part.need("tool_use_id", str), blocks, is_error=is_error)
    return True


def _take_call(calls: list[Fields], part: Fields) -> bool:
    """Collects Claude's `tool_use` parts. Its thinking is left out, as its prompt is unknown."""
    kind = part.any("type")
    if kind not in ("tool_use", "thinking", "redacted_thinking"):
        return False
    part.note_adapted(ANTHROPIC_FORMAT)
    if kind == "tool_use":
        calls.append(part)
    else:
        part.note_adapted("thinking")
    return True


def _read_answer(message: Fields, conversation: TurnBuilder) -> None:
    """Reads an assistant message, putting its sealed blocks back in their places."""
    uses: list[Fields] = []
    blocks = read_text(message, "content", partial(_take_call, uses))
    blocks = blocks or read_text(message, "refusal")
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

    calls = [_read_call(call) for call in message.children("tool_calls")]
    listed = {call_id for call_id, _, _ in calls}
    calls += [call for call in map(_read_tool_use, uses) if call[0] not in listed]
    for index, call in enumerate(calls):
        for sealed in before_call.get(index, ()):
            conversation.restore(sealed)
        conversation.call(*call)


def _read_call(call: Fields) -> tuple[str, str, Json]:
    custom = call.get("type", str) == "custom"
    spec = call.child("custom" if custom else "function")
    tool = ClientTool(spec.need("name", str), custom=custom)
    return call.need("id", str), tool.upstream_name, tool.arguments(spec)


def _read_tool_use(use: Fields) -> tuple[str, str, Json]:
    tool = ClientTool(use.need("name", str))
    return use.need("id", str), tool.upstream_name, tool.arguments(use, "input")


class ChatWriter(DialectWriter):
    def __init__(self, request: Fields, created: int) -> None:
        super().__init__(request, created)
        self._stream_usage = request.child("stream_options").get("include_usage", bool)
        self._uses_functions = _uses_functions(request)
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._details: list[Json] = []
        self._annotations: list[Json] = []
        self._calls: list[Json] = []
        self._call_id = ""
        self._tool = ClientTool("")
        self._input: list[str] = []
        self._ending: Json = {}
        self._usage: Json = {}

    def start(self, message_id: str, model: str) -> None:
        super().start(message_id, model)
        self._delta(role="assistant", content="")

    def text(self, piece: str) -> None:
        self._text.append(piece)
        self._delta(content=piece)

    def cite(self, url: str, title: str, length: int) -> None:
        end = sum(map(len, self._text))
        citation = {"url": url, "title": title, "start_index": end - length, "end_index": end}
        self._annotations.append({"type": "url_citation", "url_citation": citation})

    def thought(self, piece: str) -> None:
        self._thoughts.append(piece)
        self._delta(reasoning_content=piece)

    def sealed(self, token: str) -> None:
        index = len(self._details)
        detail = {"type": "reasoning.encrypted", "index": index, "format": seals.FORMAT}
        self._details.append(detail | {"data": token})
        self._delta(reasoning_details=self._details[-1:])

    def searched(self, query: str) -> None:
        """Chat Completions shows a search only through its citations."""

    def open_call(self, call_id: str, tool: ClientTool) -> None:
        self._call_id, self._tool, self._input = call_id, tool, []
        self._call_delta(self._call())

    def call_input(self, piece: str) -> None:
        self._input.append(piece)
        kind, field = self._call_shape()
        self._call_delta({kind: {field: piece}})

    def close_call(self, *, whole: bool) -> None:
        self._calls.append(self._call())

    def finish(self, outcome: ReplyEnd) -> None:
        called = self._calls and outcome.ending == "finished"
        calling = "function_call" if self._uses_functions else "tool_calls"
        self._ending = {
            "finish_reason": calling if called else _FINISH_REASONS[outcome.ending],
            "native_finish_reason": outcome.stop_reason,
        }
        self._usage = {
            "prompt_tokens": outcome.prompt_tokens,
            "completion_tokens": outcome.output_tokens,
            "total_tokens": outcome.prompt_tokens + outcome.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": outcome.cached_tokens,
                "cache_write_tokens": outcome.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": outcome.thinking_tokens},
        }
        # In one piece, because SDKs cannot join lists whose entries have no index.
        last = present(annotations=self._annotations or None)
        self._chunk(choices=[{"index": 0, "delta": last, **self._ending}])
        if self._stream_usage:
            self._chunk(choices=[], usage=self._usage)
        self._frames.append(b"data: [DONE]\n\n")

    def fail(self, error: Json) -> None:
        self._frames.append(b"data: %b\n\n" % exact.encode({"error": error}))

    def document(self) -> Json:
        text = "".join(self._text)
        function_call = self._calls[0]["function"] if self._calls and self._uses_functions else None
        message = {"role": "assistant", "content": text or (None if self._calls else "")} | present(
            tool_calls=None if function_call else self._calls or None,
            function_call=function_call,
            annotations=self._annotations or None,
            reasoning_content="".join(self._thoughts) or None,
            reasoning_details=self._details or None,
        )
        choice = {"index": 0, "message": message, "logprobs": None, **self._ending}
        return self._envelope("chat.completion") | {"choices": [choice], "usage": self._usage}

    def _call_delta(self, piece: Json) -> None:
        if not self._uses_functions:
            self._delta(tool_calls=[{"index": len(self._calls), **piece}])
        elif not self._calls:
            self._delta(function_call=piece["function"])

    def _call_shape(self) -> tuple[str, str]:
        return ("custom", "input") if self._tool.custom else ("function", "arguments")

    def _call(self) -> Json:
        kind, field = self._call_shape()
        body = {"name": self._tool.name, field: "".join(self._input)}
        return {"id": self._call_id, "type": kind, kind: body}

    def _envelope(self, kind: str) -> Json:
        return {
            "id": f"chatcmpl-{self._id}",
            "object": kind,
            "created": self._created,
            "model": self._model,
        }

    def _delta(self, **delta: object) -> None:
        self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def _chunk(self, **fields: object) -> None:
        chunk = self._envelope("chat.completion.chunk") | fields
        self._frames.append(b"data: %b\n\n" % exact.encode(chunk))
