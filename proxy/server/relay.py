"""Adapts aiohttp's requests and replies to a `Transport`."""

from aiohttp import web

from proxy.http import Headers, Request, Response, Transport, TransportError, WholeResponse
from proxy.limits import DEFAULT_TIMEOUTS, Timeouts
from proxy.server.bodies import BodyError, Upload, read_body
from proxy.server.dialects import error_for

# Other endpoints take uploads of up to 500 MB, which are streamed through unread.
_READ_WHOLE = (
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/chat/completions",
    "/v1/responses",
)
_ERROR_TYPES = {408: "timeout_error", 413: "request_too_large"}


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
    try:
        return await _stream(response, incoming)
    finally:
        await response.aclose()


def refuse(incoming: web.Request, status: int, error_type: str, message: str) -> web.Response:
    return _whole(error_for(incoming.path, status, error_type, message))


def _refuse_body(incoming: web.Request, error: BodyError) -> web.Response:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    response = refuse(incoming, error.status, kind, str(error))
    response.force_close()
    return response


def _whole(response: WholeResponse) -> web.Response:
    return web.Response(status=response.status, headers=response.headers, body=response.body)


async def _stream(response: Response, incoming: web.Request) -> web.StreamResponse:
    outgoing = web.StreamResponse(status=response.status, headers=response.headers)
    try:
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
    return outgoing
