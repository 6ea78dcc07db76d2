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
        self._loop = asyncio.get_running_loop()
        self._silent_since: float | None = None
        self._tail = b"\n\n"
        self._pinging: asyncio.Task[None] | None = None
        # One timer for the stream, since one on each read would cost far more.
        self._timer: asyncio.TimerHandle | None = self._loop.call_later(seconds, self._check)

    async def read_chunk(self) -> bytes:
        # A ping inside an event would corrupt it.
        self._silent_since = self._loop.time() if self._tail.endswith(sse.BLANK_LINES) else None
        try:
            chunk = await self._inner.read_chunk()
        finally:
            self._silent_since = None
        self._tail = self._tail[-2:] + chunk[-3:]
        return chunk

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pinging:
            self._pinging.cancel()
        # Both refer back to this stream, which would then wait for the garbage collector.
        self._timer = self._pinging = None
        await self._inner.aclose()

    def _check(self) -> None:
        since, now = self._silent_since, self._loop.time()
        wait = self._seconds if since is None else since + self._seconds - now
        if wait > 0:
            self._timer = self._loop.call_later(wait, self._check)
        else:
            self._pinging = self._loop.create_task(self._send_ping())

    async def _send_ping(self) -> None:
        with suppress(ConnectionError):  # The client has left.
            if self._silent_since is not None:  # A chunk may have come since the check.
                self._silent_since = self._loop.time()
                await self._write(self._ping())
            self._check()

    def _ping(self) -> bytes:
        return self._inner.ping() if isinstance(self._inner, TranslatedStream) else self._plain_ping
