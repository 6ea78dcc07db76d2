"""The capture's place in the path of a request: in front of the gateway."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy.http import Clock, Request, Response, Transport
from proxy.recordings.capture import DEFAULT_DAYS
from proxy.recordings.capture.hooks import Inputs, current_inputs
from proxy.recordings.capture.writer import Served, Writer

MAX_WAITING_BYTES = 256 * 2**20

log = logging.getLogger(__name__)


class Capture:
    """A transport that records the Messages calls that go upstream, and changes nothing.

    A gateway behind it needs `RecordingHooks`.
    """

    def __init__(
        self, inner: Transport, folder: Path, clock: Clock, days: int = DEFAULT_DAYS
    ) -> None:
        self._inner = inner
        self._clock = clock
        self._writer = Writer(folder, days)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._waiting_bytes = 0
        self._closed = False

    async def send(self, request: Request) -> Response:
        if request.path != "/v1/messages" or not isinstance(request.body, bytes):
            return await self._inner.send(request)
        served = Served(self._clock(), request.headers, request.body, Inputs())
        token = current_inputs.set(served.inputs)
        try:
            response = await self._inner.send(request)
        except BaseException:
            self._enqueue(served)
            raise
        finally:
            current_inputs.reset(token)
        answered = served._replace(status=response.status, streamed=response.is_event_stream)
        return _Copied(response, lambda reply: self._enqueue(answered._replace(reply=reply)))

    async def aclose(self) -> None:
        """Finish writing. The inner transport stays open."""
        if not self._closed:
            self._closed = True
            await asyncio.wrap_future(self._thread.submit(self._writer.close))
            self._thread.shutdown()

    def _enqueue(self, served: Served) -> None:
        if self._closed or not (served.status == 200 or served.inputs.attempts):
            return
        if self._waiting_bytes > MAX_WAITING_BYTES:
            log.warning("capture: a request is left out, because the disk is not keeping up")
            return
        size = len(served.body) * (1 + len(served.inputs.attempts)) + len(served.reply)
        self._waiting_bytes += size
        loop = asyncio.get_running_loop()
        written = loop.run_in_executor(self._thread, self._writer.write, served)
        written.add_done_callback(lambda _: self._release(size))

    def _release(self, size: int) -> None:
        self._waiting_bytes -= size


class _Copied(Response):
    def __init__(self, inner: Response, on_end: Callable[[bytes], None]) -> None:
        super().__init__(inner.status, inner.headers)
        self._inner = inner
        self._on_end: Callable[[bytes], None] | None = on_end
        self._chunks: list[bytes] = []

    async def read_chunk(self) -> bytes:
        self._chunks.append(await self._inner.read_chunk())
        return self._chunks[-1]

    async def aclose(self) -> None:
        on_end, self._on_end = self._on_end, None
        try:
            await self._inner.aclose()
        finally:
            if on_end:
                on_end(b"".join(self._chunks))
