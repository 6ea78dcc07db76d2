"""Replies that arrive over time, go wrong on request, and bill what they have sent."""

import asyncio
from collections.abc import Callable

from proxy.http import Headers, Response, TransportError, WholeResponse
from proxy.simulator.books import Call
from proxy.simulator.events import frame, message_events
from proxy.simulator.faults import Fault
from proxy.simulator.replies import new_id
from proxy.simulator.wire import Json, Refusal, encode

_CUT = "the simulated provider dropped the connection"
_PING = frame({"type": "ping"})


def _headers(content_type: str) -> Headers:
    return Headers({"content-type": content_type, "request-id": new_id("req")})


def json_response(value: Json) -> WholeResponse:
    return WholeResponse(200, _headers("application/json"), encode(value))


def refusal_response(refusal: Refusal) -> WholeResponse:
    headers = _headers("application/json")
    body = {**refusal.as_json(), "request_id": headers["request-id"]}
    return WholeResponse(refusal.status, headers, encode(body))


def fault_refusal(fault: Fault) -> Refusal:
    return Refusal(fault.message, fault.status or 529)


def error_stream(refusal: Refusal) -> WholeResponse:
    return WholeResponse(200, _headers("text/event-stream"), frame(refusal.as_json()))


class CutResponse(WholeResponse):
    def __init__(self, message: Json, call: Call) -> None:
        body = encode(message)
        super().__init__(200, _headers("application/json"), body[: len(body) // 2])
        call.error = _CUT

    async def read_chunk(self) -> bytes:
        if chunk := await super().read_chunk():
            return chunk
        raise TransportError(_CUT)


class EventStream(Response):
    """Yields one event for each read, so a reader that leaves is billed for what it took."""

    def __init__(
        self,
        message: Json,
        opening_usage: Json,
        fault: Fault,
        call: Call,
        bill: Callable[[Json], None],
    ) -> None:
        super().__init__(200, _headers("text/event-stream; charset=utf-8"))
        self._events = message_events(message, opening_usage)
        self._opening_usage = opening_usage
        self._usage: Json = message["usage"]
        self._fault = fault
        self._call = call
        self._bill = bill
        self._sent = 0
        self._ended = False
        self._closed = asyncio.Event()
        self._bill_so_far()

    async def read_chunk(self) -> bytes:
        fault = self._fault
        if fault.pace and self._sent and not self._ended:
            await asyncio.sleep(fault.pace)
        if self._is_due(fault.stall_after):
            await self._closed.wait()
        if self._ended:
            return b""
        if self._is_due(fault.cut_after):
            self._end(_CUT)
            raise TransportError(_CUT)
        if self._is_due(fault.end_after):
            self._end("the stream ended without message_stop")
            return b""
        if self._is_due(fault.error_after):
            self._end(fault.message)
            return frame(fault_refusal(fault).as_json())
        chunk = frame(self._events[self._sent])
        self._sent += 1
        if self._sent == len(self._events):
            self._end()
        return chunk + _PING if fault.pings and not self._ended else chunk

    async def aclose(self) -> None:
        if not self._ended:
            self._end()
            self._call.client_left = True
        self._closed.set()

    def _is_due(self, after: int | None) -> bool:
        """A fault set beyond the end of a short reply strikes before its last event."""
        return after is not None and self._sent == min(after, len(self._events) - 1)

    def _end(self, error: str | None = None) -> None:
        self._ended = True
        self._call.error = error
        self._bill_so_far()

    def _bill_so_far(self) -> None:
        if self._sent >= len(self._events) - 1:
            self._bill(self._usage)
            return
        is_delta = [event["type"] == "content_block_delta" for event in self._events]
        output = self._usage["output_tokens"] * sum(is_delta[: self._sent]) // (sum(is_delta) or 1)
        self._bill({**self._opening_usage, "output_tokens": output})
