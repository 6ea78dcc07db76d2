"""Relaying a reply while reading its usage on the side."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from proxy import sse
from proxy.accounting.receipt import Receipt
from proxy.exact import loads_or_none
from proxy.http import Response, TransportError, error_body
from proxy.ledger.record import Usage
from proxy.limits import MAX_BODY_BYTES
from proxy.prompt.spans import Splice, UnreadableError, members, readable, spliced

_METERED_EVENTS = sse.pattern_for(b"message_start", b"message_delta", b"message_stop", b"error")
_CALL = b'"tool_use"'
_OVERLOADS = ("overloaded_error", "rate_limit_error")
_CUT = "upstream's stream ended before the reply was complete"
_OVERSIZED = f"an event in upstream's stream is larger than {MAX_BODY_BYTES // 2**20} MB"


def read_whole(body: bytes, receipt: Receipt, model_name: str | None) -> bytes:
    """Returns the reply, naming `model_name` if one is given."""
    try:
        data, fields = readable(body)
        wanted = {
            name: span for name, span in fields.items() if name in ("id", "usage", "stop_reason")
        }
        receipt.read_message(
            {name: loads_or_none(data[slice(*span)]) for name, span in wanted.items()}
        )
    except UnreadableError:
        return body
    if receipt.wants_first_call and "content" in fields:
        receipt.first_call = _first_call(loads_or_none(data[slice(*fields["content"])]))
    if model_name is None or "model" not in fields:
        return body
    return spliced(body, [Splice(*fields["model"], msgspec.json.encode(model_name))])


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
        self._completed = self._drained = self._awaits_usage = False
        self._error: str | None = None

    async def opens_overloaded(self) -> bool:
        """Waits for the first event, which is kept for `read_chunk`."""
        self._peeked = await self._next_events()
        return self._receipt.opening is None and self._error in _OVERLOADS

    async def read_chunk(self) -> bytes:
        events, self._peeked = self._peeked or await self._next_events(), b""
        if self._completed or self._drained or self._error is not None:
            await self._end()
        return events

    async def aclose(self) -> None:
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
        if self._receipt.wants_first_call and not self._receipt.first_call and _CALL in events:
            starts = (loads_or_none(data) for _, data in sse.parse(events) if _CALL in data)
            blocks = [start.get("content_block") for start in starts if isinstance(start, dict)]
            self._receipt.first_call = _first_call(blocks)
        splices = []
        for event in _METERED_EVENTS.finditer(events):
            payload = loads_or_none(event[2]) if event[2] else None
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


def _first_call(blocks: Any) -> str:
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict) and block.get("type") == "tool_use":
            return str(block.get("id") or "")
    return ""


def _renaming(events: bytes, span: tuple[int, int], model_name: str) -> list[Splice]:
    try:
        model = members(events, members(events, span)["message"])["model"]
    except (UnreadableError, KeyError):
        return []
    return [Splice(*model, msgspec.json.encode(model_name))]
