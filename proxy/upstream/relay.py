"""An HTTP upstream that speaks Anthropic's API."""

import io
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from proxy.http import Headers, Request, Response, TransportError
from proxy.upstream.delivery import SKIP_HEADER

CONNECT_TIMEOUT_SECONDS = 30
SILENCE_TIMEOUT_SECONDS = 3600
"""The provider allows an unstreamed request about an hour."""

_HOP_BY_HOP = (
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
)
# Bodies are decompressed on both sides, and each connection frames its own.
_FRAMING = ("content-length", "content-encoding")
_NOT_FORWARDED = (*_HOP_BY_HOP, *_FRAMING, "host", "expect", "accept-encoding", SKIP_HEADER)
_NOT_RETURNED = (*_HOP_BY_HOP, *_FRAMING)


class HttpUpstream:
    """Create it inside a running event loop."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url.rstrip("/")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(
                sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=SILENCE_TIMEOUT_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("user-agent", "accept", "content-type"),
            proxy=_proxy_for(URL(base_url)),
        )

    async def send(self, request: Request) -> Response:
        headers = _without(request.headers, _NOT_FORWARDED)
        is_upload = not isinstance(request.body, bytes)
        length = request.headers.get("content-length")
        if is_upload and length and "content-encoding" not in request.headers:
            headers["content-length"] = length
        try:
            reply = await self._session.request(
                request.method,
                URL(self._base_url + request.target, encoded=True),
                headers=headers,
                data=_payload(request),
                allow_redirects=False,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TransportError(_describe(error)) from error
        return _HttpResponse(reply)

    async def aclose(self) -> None:
        await self._session.close()


class _HttpResponse(Response):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        super().__init__(reply.status, _without(Headers(reply.headers), _NOT_RETURNED))
        self._reply = reply

    async def read_chunk(self) -> bytes:
        try:
            return await self._reply.content.readany()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TransportError(_describe(error)) from error

    async def aclose(self) -> None:
        if self._reply.content.is_eof():
            self._reply.release()
        else:
            self._reply.close()


def _payload(request: Request) -> object:
    if not isinstance(request.body, bytes):
        return request.body
    # aiohttp writes a large buffer in pieces, without blocking, only if it is given as a file.
    return io.BytesIO(request.body) if len(request.body) > 2**20 else request.body or None


def _proxy_for(url: URL) -> str | None:
    """Honours HTTPS_PROXY and NO_PROXY, without aiohttp's `trust_env`, which also reads .netrc."""
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host or ""):
        return None
    return getproxies().get(url.scheme)


def _without(headers: Headers, names: tuple[str, ...]) -> Headers:
    kept = headers.copy()
    for name in names:
        kept.popall(name, None)
    return kept


def _describe(error: Exception) -> str:
    """A response error's own text holds the request's headers, and so its credential."""
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message
    return str(error) or type(error).__name__
