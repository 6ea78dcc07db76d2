"""Relaying a reply while reading its usage on the side."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

import msgspec

from proxy import sse
from proxy.accounting.receipt import Receipt
from proxy.http import Response, TransportError, error_body
from proxy.ledger.record import Usage
from proxy.limits import FIRST_EVENT_SECONDS, MAX_BODY_BYTES
from proxy.plain_json import parse_or_none
from proxy.prompt.spans import Splice, UnreadableError, members, readable, spliced

_METERED_EVENTS = sse.pattern_for(b"message_start", b"message_delta", b"message_stop", b"error")
_CONTENT_EVENTS = sse.pattern_for(b"content_block_start", b"content_block_delta")
_NO_TEXT = re.compile(rb'"text": ?""')
_HOLD_SECONDS = 3
"""The longest that a stream's opening is held back to see whether the model refuses."""
_FRAMING_BYTES = 80
"""Fewer than an event takes besides its content."""
_METERED_FIELDS = ("id", "usage", "stop_reason", "stop_details")
_BLOCK_SIGNS = (b'tool_use"', b'"fallback"')
"""The signs of a tool call, the server's own included, and of a change of model."""
_OVERLOADS = ("overloaded_error", "rate_limit_error")
_CUT = "upstream's stream ended before the reply was complete"
_OVERSIZED = f"an event in upstream's stream is larger than {MAX_BODY_BYTES // 2**20} MB"


def read_whole(body: bytes, receipt: Receipt, model_name: str | None) -> bytes:
    """Returns the reply, naming `model_name` if one is given."""
    try:
        data, fields = readable(body)
        wanted = {name: span for name, span in fields.items() if name in _METERED_FIELDS}
        receipt.read_message(
            {name: parse_or_none(data[slice(*span)]) for name, span in wanted.items()}
        )
    except UnreadableError:
        return body
    if "content" in fields and _has_read_block(content := data[slice(*fields["content"])]):
        receipt.read_blocks(parse_or_none(content))
    if receipt.wants_signature and "content" in fields:
        match parse_or_none(data[slice(*fields["content"])]):
            case [{"signature": str(signature)}, *_]:
                receipt.signature = signature
    if model_name is None or "model" not in fields:
        return body
    return spliced(body, [Splice(*fields["model"], msgspec.json.encode(model_name))])


def is_empty_refusal(body: bytes, receipt: Receipt) -> bool:
    """Whether a whole reply refuses before any output."""
    if receipt.stop_reason != "refusal":
        return False
    content = (parse_or_none(body) or {}).get("content") or []
    return all(block == {"type": "text", "text": ""} for block in content)


class MeteredStream(Response):
    """A stream that relays whole events and reads their usage. `on_end` runs before the last."""

    def __init__(
        self,
        upstream: Response,
        receipt: Receipt,
        model_name: str | None,
        on_begin: Callable[[], None],
        on_end: Callable[[bool], Awaitable[None]],
    ) -> None:
        super().__init__(upstream.status, upstream.headers)
        self._upstream = upstream
        self._receipt = receipt
        self._model_name = model_name
        self._on_begin: Callable[[], None] | None = on_begin
        self._has_begun = False
        self._on_end: Callable[[bool], Awaitable[None]] | None = on_end
        self._buffer = sse.EventBuffer()
        self._peeked = b""
        self._pending: asyncio.Task[bytes] | None = None
        self._completed = self._drained = self._awaits_usage = False
        self._error: str | None = None
        self.content_bytes = 0
        """Roughly how much of the stream so far was output."""

    @property
    def may_lack_usage(self) -> bool:
        """Whether upstream may have billed more than the stream has reported."""
        receipt = self._receipt
        if receipt.opening is None:
            return self._error in (None, "timeout_error")
        return not (self._completed or (receipt.stop_reason and receipt.usage.prompt))

    async def peek(self, may_decline: bool) -> Literal["overloaded", "declined", "served"]:
        """Waits for the first output. What has come by then is kept for `read_chunk`."""
        on_begin, self._on_begin = self._on_begin, None
        try:
            await self._wait_for_output()
        finally:
            self._on_begin = on_begin
        if may_decline and self._receipt.stop_reason == "refusal" and not _has_output(self._peeked):
            self._on_begin = None
            return "declined"
        asyncio.get_running_loop().call_soon(self._tell_begun)
        is_overloaded = self._receipt.opening is None and self._error in _OVERLOADS
        return "overloaded" if is_overloaded else "served"

    async def _wait_for_output(self) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + FIRST_EVENT_SECONDS
        while not (_has_output(self._peeked) or self._has_ended or self._receipt.stop_reason):
            self._pending = asyncio.create_task(self._next_events())
            await asyncio.wait([self._pending], timeout=deadline - loop.time())
            if not self._pending.done():
                return
            if not self._peeked:
                deadline = loop.time() + _HOLD_SECONDS
            self._peeked, self._pending = self._peeked + self._pending.result(), None

    @property
    def _has_ended(self) -> bool:
        return self._completed or self._drained or self._error is not None

    async def read_chunk(self) -> bytes:
        events, self._peeked = self._peeked, b""
        if not events:
            events, self._pending = await (self._pending or self._next_events()), None
        if self._has_ended and not self._pending:
            await self._end()
        return events

    async def aclose(self) -> None:
        if self._pending:
            self._pending.cancel()
        try:
            await self._upstream.aclose()
        finally:
            await self._end()

    async def _end(self) -> None:
        if on_end := self._on_end:
            self._tell_begun()
            self._on_begin = self._on_end = None
            await on_end(self._completed)

    def _begin(self) -> None:
        """Schedules `on_begin` for after the event is on its way to the client."""
        self._has_begun = True
        asyncio.get_running_loop().call_soon(self._tell_begun)

    def _tell_begun(self) -> None:
        if self._has_begun and (on_begin := self._on_begin):
            self._on_begin = None
            on_begin()

    async def _next_events(self) -> bytes:
        while not self._drained:
            try:
                chunk = await self._upstream.read_chunk()
            except TransportError as error:
                return self._last_events(f"{_CUT} ({error})")
            if not chunk:
                return self._last_events(_CUT)
            if len(self._buffer.partial) + len(chunk) > MAX_BODY_BYTES:
                self._buffer.partial.clear()
                return self._last_events(_OVERSIZED)
            if events := self._buffer.feed(chunk):
                return self._read(events)
        return b""

    def _last_events(self, problem: str) -> bytes:
        self._drained = True
        rest = bytes(self._buffer.partial)
        if self._completed or self._error is not None:
            return rest
        # Half an event is of no use to anyone, and would swallow the error that follows it.
        return sse.frame("error", error_body("api_error", f"tokenthrift: {problem}"))

    def _read(self, events: bytes) -> bytes:
        self.content_bytes += len(events) - _FRAMING_BYTES * events.count(b"\n\n")
        if _has_read_block(events):
            starts = (parse_or_none(data) for _, data in sse.parse_containing(_BLOCK_SIGNS, events))
            blocks = [start.get("content_block") for start in starts if isinstance(start, dict)]
            self._receipt.read_blocks(blocks)
        if self._receipt.wants_signature:
            self._receipt.signature += "".join(_opening_signature(events))
        splices = []
        for event in _METERED_EVENTS.finditer(events):
            payload = parse_or_none(event[2]) if event[2] else None
            payload = payload if isinstance(payload, dict) else {}
            if event[1] == b"message_start" and self._receipt.opening is None:
                self._receipt.read_message(payload.get("message"))
                # Outside Anthropic's API, usage comes only at the end.
                self._awaits_usage = self._receipt.opening == Usage()
                if self._receipt.opening is not None and not self._awaits_usage:
                    self._begin()
                if event[2] and self._model_name is not None:
                    splices += _renaming(events, event.span(2), self._model_name)
            elif event[1] == b"message_delta":
                self._receipt.read_delta(payload.get("delta"), payload.get("usage"))
                if self._awaits_usage:
                    self._awaits_usage = False
                    self._receipt.read_message({"id": self._receipt.message_id})
                    self._begin()
            elif event[1] == b"message_stop":
                self._completed = True
            elif event[1] == b"error":
                error = payload.get("error")
                self._error = str(error.get("type")) if isinstance(error, dict) else ""
        return spliced(events, splices) if splices else events


def _has_read_block(data: bytes) -> bool:
    return _BLOCK_SIGNS[0] in data or _BLOCK_SIGNS[1] in data


def _opening_signature(events: bytes) -> Iterator[str]:
    """The parts of the first block's signature."""
    for _, data in sse.parse_containing([b'"signature"'], events):
        match parse_or_none(data):
            case {"index": 0, "delta": {"signature": str(part)}} | {
                "index": 0,
                "content_block": {"signature": str(part)},
            }:
                yield part


def _has_output(events: bytes) -> bool:
    return any(not _NO_TEXT.search(event[2] or b"") for event in _CONTENT_EVENTS.finditer(events))


def _renaming(events: bytes, span: tuple[int, int], model_name: str) -> list[Splice]:
    try:
        model = members(events, members(events, span)["message"])["model"]
    except (UnreadableError, KeyError):
        return []
    return [Splice(*model, msgspec.json.encode(model_name))]
