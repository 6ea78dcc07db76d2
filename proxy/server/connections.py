"""Clients' connections: refusing too many, dropping those that stall, and draining at the end."""

import asyncio
import logging
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from proxy.limits import Timeouts
from proxy.server.open_files import descriptor_limit
from proxy.server.relay import refuse

log = logging.getLogger(__name__)

_CHECKS_PER_TIMEOUT = 4
_DRAIN_POLL_SECONDS = 0.02
_BOOKING_SECONDS = 5
_WARNING_SECONDS = 60
_OWN_DESCRIPTORS = 48
_SPARE_SHARE = 1 / 16
"""Of the descriptors, so that further clients can still be accepted and told why they must wait."""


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
        self._limit = descriptor_limit()
        self._warned_at = float("-inf")

        @web.middleware
        async def track(request: web.Request, handler: Handler) -> web.StreamResponse:
            if task := asyncio.current_task():
                self._open[task] = request.protocol
                task.add_done_callback(self._open.pop)
            if request.path.startswith("/v1/") and self._is_out_of_descriptors():
                return self._refusal(request)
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

    def _is_out_of_descriptors(self) -> bool:
        """Each client's connection takes one, and each open request another for upstream."""
        used = _OWN_DESCRIPTORS + len(self._connections()) + len(self._open)
        return used > self._limit * (1 - _SPARE_SHARE)

    def _refusal(self, request: web.Request) -> web.Response:
        problem = (
            f"too many connections for the gateway's limit of {self._limit:,} open files."
            " Try again, or raise its hard limit (`ulimit -Hn`, or LimitNOFILE under systemd)"
        )
        if (now := asyncio.get_running_loop().time()) - self._warned_at > _WARNING_SECONDS:
            self._warned_at = now
            log.warning("refusing requests: %s", problem)
        response = refuse(request, 503, "overloaded_error", problem)
        response.headers["retry-after"] = "1"
        response.force_close()
        return response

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
