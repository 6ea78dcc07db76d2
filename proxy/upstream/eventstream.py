"""AWS's binary event stream, as the server-sent events that it carries."""

import base64
import json
import struct
from collections.abc import Collection
from typing import Any

from botocore.eventstream import EventStreamBuffer, ParserError

from proxy.http import Response, TransportError
from proxy.upstream.errors import error_event, message_in, redacted

_STATUS_OF = {
    "validationexception": 400,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
    "modeltimeoutexception": 504,
}
_DAMAGE = (ParserError, struct.error, ValueError, KeyError, TypeError, RecursionError)


class EventStreamAsSse(Response):
    def __init__(self, reply: Response, secrets: Collection[str]) -> None:
        super().__init__(reply.status, reply.headers)
        self.headers["content-type"] = "text/event-stream"
        self._reply = reply
        self._secrets = secrets
        self._frames = EventStreamBuffer()
        self._undecoded = 0
        self._is_damaged = False

    async def read_chunk(self) -> bytes:
        while not self._is_damaged:
            chunk = await self._reply.read_chunk()
            if not chunk and self._undecoded:
                raise TransportError("the event stream ends inside a frame")
            if not chunk:
                return b""
            if events := self._decode(chunk):
                return events
        raise TransportError("the event stream has a damaged frame")

    async def aclose(self) -> None:
        await self._reply.aclose()

    def _decode(self, chunk: bytes) -> bytes:
        """The events that this chunk completes, up to any damaged frame."""
        self._frames.add_data(chunk)
        self._undecoded += len(chunk)
        events = []
        try:
            frame: Any  # botocore's stubs have the wrong types for a frame's parts.
            for frame in self._frames:
                self._undecoded -= frame.prelude.total_length
                events.append(self._event(frame))
        except _DAMAGE:
            self._is_damaged = True
        return b"".join(events)

    def _event(self, frame: Any) -> bytes:
        headers = frame.headers
        if headers.get(":message-type") != "event":
            name = str(headers.get(":exception-type") or headers.get(":error-code"))
            message = str(headers.get(":error-message") or message_in(frame.payload) or name)
            return error_event(_STATUS_OF.get(name.lower(), 500), redacted(message, self._secrets))
        if headers.get(":event-type") != "chunk":
            return b""
        data = base64.b64decode(json.loads(frame.payload)["bytes"])
        event = b"event: %s" % str(json.loads(data)["type"]).encode()
        # In JSON, a line break can only be layout.
        lines = (line.translate(None, b"\r\n") for line in (event, b"data: " + data))
        return b"\n".join(lines) + b"\n\n"
