"""Translates a Messages reply, streamed or whole, by passing its parts to a dialect's writer."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from proxy import exact, sse
from proxy.exact import Json, present
from proxy.http import Headers, Response, TransportError
from proxy.server.dialects.conversation import text_block
from proxy.server.dialects.errors import own_error, translate_error
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.seals import Fingerprint, seal
from proxy.server.dialects.tools import WEB_SEARCH, ClientTool, CustomInput, ToolTable

FinishKind = Literal["finished", "refused", "cut_short"]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading raises when upstream's JSON is not a Messages reply."""

_COMMENTS_PER_KEEP_ALIVE = 10
"""On Responses, a keep-alive repeats the whole response, with its tools."""


@dataclass(frozen=True, slots=True)
class ReplyEnd:
    stop_reason: str
    prompt_tokens: int
    """The whole prompt, cached or not, as OpenAI counts it."""
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    thinking_tokens: int

    @property
    def ending(self) -> FinishKind:
        if self.stop_reason in ("end_turn", "stop_sequence", "tool_use"):
            return "finished"
        return "refused" if self.stop_reason == "refusal" else "cut_short"


class DialectWriter(ABC):
    """Takes a reply piece by piece, and gives it as stream frames or as one document."""

    def __init__(self, request: Fields, created: int) -> None:
        self._model = request.need("model", str)
        self._created = created
        self._id = ""
        self._frames: list[bytes] = []

    def take_frames(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def start(self, message_id: str, model: str) -> None:
        self._id, self._model = message_id.removeprefix("msg_"), model

    def keep_alive(self) -> None:
        self.comment()

    def comment(self) -> None:
        self._frames.append(sse.COMMENT)

    @abstractmethod
    def text(self, piece: str) -> None: ...

    @abstractmethod
    def cite(self, url: str, title: str, length: int) -> None:
        """Cites this page for the last `length` characters of text."""

    @abstractmethod
    def thought(self, piece: str) -> None: ...

    @abstractmethod
    def sealed(self, token: str) -> None:
        """Blocks that the client should send back. Ends the thought before it, if any."""

    @abstractmethod
    def searched(self, query: str) -> None: ...

    @abstractmethod
    def open_call(self, call_id: str, tool: ClientTool) -> None: ...

    @abstractmethod
    def call_input(self, piece: str) -> None: ...

    @abstractmethod
    def close_call(self, *, whole: bool) -> None: ...

    @abstractmethod
    def finish(self, outcome: ReplyEnd) -> None: ...

    @abstractmethod
    def fail(self, error: Json) -> None: ...

    @abstractmethod
    def document(self) -> Json:
        """The finished reply, for a client that did not ask for a stream."""


class ReplyReader:
    def __init__(self, writer: DialectWriter, tool_table: ToolTable, prefix: Fingerprint) -> None:
        self.finished = False
        self._writer = writer
        self._tool_table = tool_table
        self._prefix = prefix
        self._usage: Json = {}
        self._stop_reason = "end_turn"
        self._block: Json = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._custom: CustomInput | None = None
        self._characters = 0
        self._calls = 0
        self._hidden_thoughts = 0
        # A server tool's call is valid only with its result, so the two are sealed together.
        self._unsealed: list[Json] = []
        self._unsealed_prefix = b""
        self._running: set[str] = set()

    def read_message(self, message: Json) -> None:
        self.read_event({"type": "message_start", "message": message})
        for block in message["content"]:
            self._open(block)
            self._close()
        self.read_event({"type": "message_delta", "delta": message})
        self.read_event({"type": "message_stop"})

    def read_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                message = event["message"]
                self._usage = present(**message.get("usage") or {})
                self._writer.start(message["id"], message["model"])
            case "content_block_start":
                self._open(event["content_block"])
            case "content_block_delta":
                self._extend(event["delta"])
                if event["delta"].get("thinking") == "":
                    self._hidden_thought()
            case "content_block_stop":
                self._close()
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._usage |= present(**event.get("usage") or {})
            case "message_stop":
                self._writer.finish(self._outcome())
                self.finished = True
            case "ping":
                self._writer.keep_alive()

    def _hidden_thought(self) -> None:
        """Passes on an empty delta, which a model sends each second while it thinks."""
        if self._hidden_thoughts % _COMMENTS_PER_KEEP_ALIVE:
            self._writer.comment()
        else:
            self._writer.keep_alive()
        self._hidden_thoughts += 1

    def _open(self, block: Json) -> None:
        self._block, self._custom = block, None
        self._pieces.clear()
        if block["type"] == "tool_use":
            tool = self._tool_table.client_tool(block["name"])
            self._custom = CustomInput() if tool.custom else None
            self._writer.open_call(block["id"], tool)
        elif block["type"] in ("text", "thinking"):
            self._extend(block)

    def _extend(self, delta: Json) -> None:
        if citation := delta.get("citation"):
            self._block["citations"] = [*(self._block.get("citations") or ()), citation]
        if piece := delta.get("signature"):
            self._pieces["signature"].append(piece)
        if piece := delta.get("text"):
            self._pieces["text"].append(piece)
            self._characters += len(piece)
            self._writer.text(piece)
        if piece := delta.get("thinking"):
            self._pieces["thinking"].append(piece)
            self._writer.thought(piece)
        if piece := delta.get("partial_json"):
            self._pieces["input"].append(piece)
            if self._block["type"] == "tool_use":
                self._call_input(self._custom.feed(piece) if self._custom else piece)

    def _close(self) -> None:
        match self._block["type"]:
            case "text":
                self._close_text()
            case "tool_use":
                self._close_call()
            case "thinking":
                thought = {name: self._whole(name) for name in ("thinking", "signature")}
                # Thinking that the output limit cut off has no signature.
                self._carry({"type": "thinking", **thought}, usable=bool(thought["signature"]))
            case "redacted_thinking":
                self._carry(self._block)
            case "server_tool_use":
                self._close_server_call()
            case _ if self._block.get("tool_use_id") in self._running:
                self._running.remove(self._block["tool_use_id"])
                self._carry(self._block)
            case _:
                self._prefix.add("assistant", self._block)

    def _close_text(self) -> None:
        text, citations = self._whole("text"), self._block.get("citations") or None
        self._prefix.add("assistant", text_block(text) | present(citations=citations))
        for citation in citations or ():
            if text and citation.get("url"):
                self._writer.cite(citation["url"], citation.get("title") or "", len(text))

    def _close_call(self) -> None:
        block, arguments = self._block, self._arguments()
        if arguments is not None and self._custom:
            self._call_input(self._custom.rest(arguments))
        elif arguments is not None and not self._whole("input"):
            self._call_input(exact.encode(arguments).decode())
        self._writer.close_call(whole=arguments is not None)
        self._calls += 1
        call = {"type": "tool_use", "id": block["id"], "name": block["name"], "input": arguments}
        self._prefix.add("assistant", call)

    def _close_server_call(self) -> None:
        arguments = self._arguments() or {}
        if self._block["name"] == WEB_SEARCH:
            self._writer.searched(str(arguments.get("query", "")))
        self._running.add(self._block["id"])
        self._carry(self._block | {"input": arguments})

    def _carry(self, block: Json, *, usable: bool = True) -> None:
        if not self._unsealed:
            self._unsealed_prefix = self._prefix.digest()
        self._prefix.add("assistant", block)
        if usable:
            self._unsealed.append(block)
        if self._unsealed and not self._running:
            blocks, self._unsealed = self._unsealed, []
            self._writer.sealed(seal(self._unsealed_prefix, blocks, self._characters, self._calls))

    def _call_input(self, piece: str) -> None:
        if piece:
            self._writer.call_input(piece)

    def _whole(self, name: str) -> str:
        return "".join(self._pieces[name])

    def _arguments(self) -> Json | None:
        """The current tool call's input, or None if it was cut short."""
        streamed = self._whole("input")
        return exact.decode_object(streamed) if streamed else self._block.get("input") or {}

    def _outcome(self) -> ReplyEnd:
        usage = self._usage
        read = usage.get("cache_read_input_tokens", 0)
        written = usage.get("cache_creation_input_tokens", 0)
        return ReplyEnd(
            stop_reason=self._stop_reason,
            prompt_tokens=usage.get("input_tokens", 0) + read + written,
            cached_tokens=read,
            cache_write_tokens=written,
            output_tokens=usage.get("output_tokens", 0),
            thinking_tokens=usage.get("output_tokens_details", {}).get("thinking_tokens") or 0,
        )


class TranslatedStream(Response):
    """Upstream's stream in the client's dialect.

    If it fails, the client gets an error event and then a cut connection, for the clients that do
    not look for such events.
    """

    def __init__(
        self, upstream: Response, headers: Headers, reader: ReplyReader, writer: DialectWriter
    ) -> None:
        super().__init__(upstream.status, headers)
        self._upstream = upstream
        self._reader = reader
        self._writer = writer
        self._buffer = sse.EventBuffer()
        self._concluded = False
        self._cut: TransportError | None = None

    async def read_chunk(self) -> bytes:
        while not (frames := self._writer.take_frames()):
            if self._cut:
                raise self._cut
            if not await self._advance():
                return b""
        return frames

    def ping(self) -> bytes:
        """A keep-alive to write while `read_chunk` is waiting."""
        if self._concluded:
            return b""
        self._writer.keep_alive()
        return self._writer.take_frames()

    async def aclose(self) -> None:
        await self._upstream.aclose()

    async def _advance(self) -> bool:
        """False at the end. Reads on after the last event, so that the call ends uncancelled."""
        try:
            chunk = await self._upstream.read_chunk()
            if self._concluded:
                return bool(chunk)
            if not chunk:
                raise TransportError("it ended before the reply did")
            self._translate(chunk)
        except TransportError as error:
            if self._concluded:
                return False
            self._writer.fail(own_error("api_error", f"upstream's stream failed: {error}"))
            self._cut = error
        return True

    def _translate(self, chunk: bytes) -> None:
        for _, data in sse.parse(self._buffer.feed(chunk)):
            try:
                event = exact.decode(data)
                if event.get("type") == "error":
                    self._writer.fail(translate_error(data))
                    self._concluded = True
                else:
                    self._reader.read_event(event)
                    self._concluded = self._reader.finished
            except MALFORMED as error:
                raise TransportError("it held an event that could not be read") from error
            if self._concluded:
                return
