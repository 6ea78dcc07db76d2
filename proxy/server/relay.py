"""Adapts aiohttp's requests and replies to a `Transport`, within limits of size and time."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.http import Headers, Request, Response, Transport, TransportError, WholeResponse
from proxy.limits import DEFAULT_TIMEOUTS, MAX_BODY_BYTES, Timeouts
from proxy.server.compression import DECOMPRESSORS, TooLargeError
from proxy.server.dialects import error_for
from proxy.server.pings import PingedStream

# Other endpoints take uploads of up to 500 MB, which are streamed through unread.
_READ_WHOLE = (
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/chat/completions",
    "/v1/responses",
)
_ERROR_TYPES = {408: "timeout_error", 413: "request_too_large"}
_PROGRESS_BYTES = 2**16
"""Each time-out must bring this much, or a byte now and then would hold a request for ever."""
_LARGE_JOIN_BYTES = 8 * 2**20
_TOO_LARGE = f"the body is larger than {MAX_BODY_BYTES // 2**20} MB"


class BodyError(Exception):
    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


class Upload:
    """A body as it arrives. `error` tells whoever passed it on that the client was at fault."""

    def __init__(self, incoming: web.Request, seconds: float) -> None:
        self.error: BodyError | None = None
        self._content = incoming.content
        self._seconds = self._seconds_left = seconds
        self._received = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = self._content.read_nowait() or await self._wait()
        except TimeoutError:
            self.error = BodyError(408, f"the body stalled for {self._seconds:g} s")
            raise self.error from None
        except (web.RequestPayloadError, HttpProcessingError):
            self.error = BodyError(400, "the body is not framed as its headers say")
            raise self.error from None
        if not chunk:
            raise StopAsyncIteration
        self._received += len(chunk)
        if self._received >= _PROGRESS_BYTES:
            self._received, self._seconds_left = 0, self._seconds
        return chunk

    async def _wait(self) -> bytes:
        if self._content.is_eof():
            return b""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._seconds_left
        async with asyncio.timeout_at(deadline):
            chunk = await self._content.readany()
        self._seconds_left = deadline - clock()
        return chunk


async def read_body(incoming: web.Request, seconds: float) -> bytes:
    """Reads a whole body and decompresses it. Raises `BodyError`."""
    encoding = ",".join(incoming.headers.getall("content-encoding", ())).strip().lower()
    if encoding not in ("", "identity", *DECOMPRESSORS):
        problem = f"the content-encoding {encoding[:40]!a} is not supported; use gzip, zstd or none"
        raise BodyError(415, problem)
    _check_size(incoming.content_length or 0)
    chunks, size = [], 0
    async for chunk in Upload(incoming, seconds):
        _check_size(size := size + len(chunk))
        chunks.append(chunk)
    # A join of this size lets other threads run.
    body = (
        await asyncio.to_thread(b"".join, chunks) if size > _LARGE_JOIN_BYTES else b"".join(chunks)
    )
    if encoding in ("", "identity"):
        return body
    try:
        return await asyncio.to_thread(DECOMPRESSORS[encoding], body, MAX_BODY_BYTES)
    except TooLargeError:
        raise BodyError(413, f"{_TOO_LARGE} once it is decompressed") from None
    except ValueError:
        raise BodyError(400, f"the body is not valid {encoding}") from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise BodyError(413, _TOO_LARGE)


async def relay(
    transport: Transport, incoming: web.Request, timeouts: Timeouts = DEFAULT_TIMEOUTS
) -> web.StreamResponse:
    """Passes a request to the transport. The server must set `auto_decompress=False`."""
    if ".." in incoming.path.split("/"):
        return refuse(incoming, 404, "not_found_error", "a path may not leave /v1/")
    headers = Headers(incoming.headers)
    body: bytes | Upload = b""
    if incoming.rel_url.raw_path in _READ_WHOLE:
        try:
            body = await read_body(incoming, timeouts.client)
        except BodyError as error:
            return _refuse_body(incoming, error)
        headers.popall("content-encoding", None)
    elif incoming.body_exists:
        body = Upload(incoming, timeouts.client)
    request = Request(incoming.method, incoming.rel_url.raw_path_qs, headers, body)
    response = await transport.send(request)
    if isinstance(body, Upload) and body.error:
        await response.aclose()
        return _refuse_body(incoming, body.error)
    if isinstance(response, WholeResponse):
        return _whole(response)
    return await _stream(response, incoming, timeouts.ping)


def refuse(incoming: web.Request, status: int, error_type: str, message: str) -> web.Response:
    return _whole(error_for(incoming.path, status, error_type, message))


def _refuse_body(incoming: web.Request, error: BodyError) -> web.Response:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    response = refuse(incoming, error.status, kind, str(error))
    response.force_close()
    return response


def _whole(response: WholeResponse) -> web.Response:
    return web.Response(status=response.status, headers=response.headers, body=response.body)


async def _stream(
    response: Response, incoming: web.Request, ping_seconds: float
) -> web.StreamResponse:
    outgoing = web.StreamResponse(status=response.status, headers=response.headers)
    try:
        if response.is_event_stream:
            outgoing.headers["x-accel-buffering"] = "no"  # Or nginx holds the events back.
            outgoing.headers.setdefault("cache-control", "no-cache")
            response = PingedStream(response, incoming.path, outgoing.write, ping_seconds)
        await outgoing.prepare(incoming)
        while chunk := await response.read_chunk():
            await outgoing.write(chunk)
        await outgoing.write_eof()
    except TransportError:
        # With no closing chunk, the client can tell that the reply was cut.
        if incoming.transport:
            incoming.transport.close()
    except ConnectionError:
        pass  # The client has left.
    finally:
        await response.aclose()
    return outgoing
