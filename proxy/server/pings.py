"""Pings that keep a stream from going silent while the model thinks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from proxy import sse
from proxy.http import Response
from proxy.server.dialects.reply import TranslatedStream

_MESSAGES_PING = sse.frame("ping", b'{"type": "ping"}')


class PingedStream(Response):
    """An event stream that writes a ping whenever `read_chunk` has waited for `seconds`."""

    def __init__(
        self, inner: Response, path: str, write: Callable[[bytes], Awaitable[None]], seconds: float
    ) -> None:
        super().__init__(inner.status, inner.headers)
        self._inner = inner
        self._plain_ping = _MESSAGES_PING if path == "/v1/messages" else sse.COMMENT
        self._write = write
        self._seconds = seconds
        self._clock = asyncio.get_running_loop().time
        self._silent_since: float | None = None
        self._tail = b"\n\n"
        # One task for the stream, since a timer on each read would cost far more.
        self._task = asyncio.create_task(self._ping_when_silent())

    async def read_chunk(self) -> bytes:
        # A ping inside an event would corrupt it.
        self._silent_since = self._clock() if self._tail.endswith(sse.BLANK_LINES) else None
        try:
            chunk = await self._inner.read_chunk()
        finally:
            self._silent_since = None
        self._tail = self._tail[-2:] + chunk[-3:]
        return chunk

    async def aclose(self) -> None:
        self._task.cancel()
        await self._inner.aclose()

    async def _ping_when_silent(self) -> None:
        with suppress(ConnectionError):  # The client has left.
            while True:
                since, now = self._silent_since, self._clock()
                wait = self._seconds if since is None else since + self._seconds - now
                if wait > 0:
                    await asyncio.sleep(wait)
                    continue
                self._silent_since = now
                await self._write(self._ping())

    def _ping(self) -> bytes:
        return self._inner.ping() if isinstance(self._inner, TranslatedStream) else self._plain_ping
