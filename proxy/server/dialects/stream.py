"""Translates a stream as it arrives."""

from proxy import exact, sse
from proxy.http import Headers, Response, TransportError
from proxy.server.dialects.errors import own_error, translate_error
from proxy.server.dialects.reply import MALFORMED, ReplyReader
from proxy.server.dialects.writer import Writer


class TranslatedStream(Response):
    """Ends well only if upstream's stream did.

    Any other end is an error event in the client's dialect. A cut is then passed on as a cut too,
    for the clients that do not look for such events.
    """

    def __init__(
        self, upstream: Response, headers: Headers, reader: ReplyReader, writer: Writer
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
