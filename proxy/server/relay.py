"""Between aiohttp's requests and replies and a `Transport`."""

from collections.abc import AsyncIterable

from aiohttp import web

from proxy.dialects import error_for
from proxy.http import Headers, Request, Response, Transport, TransportError, WholeResponse

MAX_BODY_BYTES = 128 * 2**20

# Other endpoints take uploads of up to 500 MB, which are streamed through unread.
_READ_WHOLE = (
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/chat/completions",
    "/v1/responses",
)


async def relay(transport: Transport, incoming: web.Request) -> web.StreamResponse:
    path = incoming.rel_url.raw_path
    if ".." in incoming.path.split("/"):
        return refuse(incoming, 404, "not_found_error", "a path may not leave /v1/")
    body: bytes | AsyncIterable[bytes] = b""
    if path in _READ_WHOLE:
        if (incoming.content_length or 0) > MAX_BODY_BYTES:
            return _too_large(incoming)
        try:
            body = await incoming.read()
        except web.HTTPRequestEntityTooLarge:
            return _too_large(incoming)
        except web.RequestPayloadError as error:
            return refuse(incoming, 400, "invalid_request_error", f"unreadable body: {error}")
    elif incoming.body_exists:
        body = incoming.content.iter_any()
    request = Request(
        incoming.method, incoming.rel_url.raw_path_qs, Headers(incoming.headers), body
    )
    response = await transport.send(request)
    if isinstance(response, WholeResponse):
        return _whole(response)
    try:
        return await _stream(response, incoming)
    finally:
        await response.aclose()


def refuse(incoming: web.Request, status: int, error_type: str, message: str) -> web.Response:
    return _whole(error_for(incoming.path, status, error_type, message))


def _too_large(incoming: web.Request) -> web.Response:
    limit = f"the body is larger than {MAX_BODY_BYTES // 2**20} MB"
    return refuse(incoming, 413, "request_too_large", limit)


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
