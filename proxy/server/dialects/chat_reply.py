"""Writes a reply as a chat completion, or as its chunks."""

from proxy import exact
from proxy.exact import Json, present
from proxy.server.dialects import seals
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.tools import ClientTool
from proxy.server.dialects.writer import DialectWriter, ReplyEnd

_FINISH_REASONS = {"finished": "stop", "refused": "content_filter", "cut_short": "length"}


class ChatWriter(DialectWriter):
    def __init__(self, request: Fields, created: int) -> None:
        super().__init__(request, created)
        self._stream_usage = request.child("stream_options").get("include_usage", bool)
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
        self._delta(tool_calls=[{"index": len(self._calls), **self._call()}])

    def call_input(self, piece: str) -> None:
        self._input.append(piece)
        kind, field = self._call_shape()
        self._delta(tool_calls=[{"index": len(self._calls), kind: {field: piece}}])

    def close_call(self, *, whole: bool) -> None:
        self._calls.append(self._call())

    def finish(self, outcome: ReplyEnd) -> None:
        called = self._calls and outcome.ending == "finished"
        self._ending = {
            "finish_reason": "tool_calls" if called else _FINISH_REASONS[outcome.ending],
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
        message = {"role": "assistant", "content": text or (None if self._calls else "")} | present(
            tool_calls=self._calls or None,
            annotations=self._annotations or None,
            reasoning_content="".join(self._thoughts) or None,
            reasoning_details=self._details or None,
        )
        choice = {"index": 0, "message": message, "logprobs": None, **self._ending}
        return self._envelope("chat.completion") | {"choices": [choice], "usage": self._usage}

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
