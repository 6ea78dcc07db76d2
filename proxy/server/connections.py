"""Clients' connections: dropping those that stall, and draining the rest at the end."""

import asyncio
import logging
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from proxy.limits import Timeouts

log = logging.getLogger(__name__)

_CHECKS_PER_TIMEOUT = 4
_DRAIN_POLL_SECONDS = 0.02
_BOOKING_SECONDS = 5


def _without_the_request(record: logging.LogRecord) -> bool:
    """A log filter that drops aiohttp's quote of a bad request, which may hold a credential."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError):
        record.msg, record.args = "refused a malformed request: %s", (type(error).__name__,)
        record.exc_info = None
    return True


log.addFilter(_without_the_request)


class Connections:
    """Owns the application's runner. Run `watch` while it serves, and `drain` at the end."""

    def __init__(self, app: web.Application, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._open: dict[asyncio.Task[Any], web.RequestHandler] = {}

        @web.middleware
        async def track(request: web.Request, handler: Handler) -> web.StreamResponse:
            if task := asyncio.current_task():
                self._open[task] = request.protocol
                task.add_done_callback(self._open.pop)
            return await handler(request)

        app.middlewares.insert(0, track)
        self.runner = web.AppRunner(
            app,
            handler_cancellation=True,
            access_log=None,
            logger=log,
            auto_decompress=False,
            keepalive_timeout=timeouts.client,  # It also runs while headers are arriving.
            shutdown_timeout=_DRAIN_POLL_SECONDS,
        )

    async def watch(self) -> None:
        """Drops clients that have stopped reading. A timer on each write would cost far more."""
        stuck: dict[asyncio.Transport, tuple[int, int]] = {}
        while True:
            await asyncio.sleep(self._timeouts.client / _CHECKS_PER_TIMEOUT)
            # One that aiohttp has closed is no longer listed, but stays open until it is flushed.
            before, stuck = stuck, {}
            for transport in {*before, *self._transports()}:
                if unsent := transport.get_write_buffer_size():
                    was_unsent, checks = before.get(transport, (0, 0))
                    checks = checks + 1 if unsent == was_unsent else 0
                    if checks < _CHECKS_PER_TIMEOUT:
                        stuck[transport] = unsent, checks
                    else:
                        transport.abort()

    async def drain(self) -> None:
        """Stops accepting, and lets open requests end. Those that do not are cut, and booked."""
        for site in self.runner.sites:
            await site.stop()
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._timeouts.drain
        while self._close_idle() and clock() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        if late := list(self._open):
            log.warning("cutting %d requests that outlasted --drain-timeout", len(late))
            for transport in self._transports():
                transport.abort()  # Which cancels its handler, as when a client leaves.
            await asyncio.wait(late, timeout=_BOOKING_SECONDS)
        await self.runner.cleanup()

    def _close_idle(self) -> bool:
        """Closes idle connections, and returns whether any are still busy."""
        busy = set(self._open.values())
        for connection in self._connections():
            if connection.transport and connection.transport.get_write_buffer_size():
                busy.add(connection)
            elif connection not in busy:
                connection.force_close()
        return bool(busy)

    def _connections(self) -> list[web.RequestHandler]:
        return self.runner.server.connections if self.runner.server else []

    def _transports(self) -> list[asyncio.Transport]:
        return [each.transport for each in self._connections() if each.transport]
