"""HTTP connections to upstreams."""

import asyncio
import io
import logging
import socket
import ssl
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from proxy.delivery import SKIP_HEADER
from proxy.http import Headers, NotSentError, Request, Response, TransportError
from proxy.limits import DEFAULT_TIMEOUTS, Timeouts
from proxy.upstream.certificates import TRUST_IT, tls
from proxy.upstream.proxies import SOCKS, is_required, proxy_for

CONNECT_TIMEOUT_SECONDS = 30
POOLED_SECONDS = 15
"""Less than servers keep an idle connection, so that one is rarely closed just as it is used."""
_PROBE_SECONDS = 60
_LARGE_CHUNK = 2**16
_NOT_CONNECTED: tuple[type[Exception], ...] = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)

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
# Each connection frames its own bodies, and replies are decompressed.
_NOT_FORWARDED = (*_HOP_BY_HOP, "content-length", "host", "expect", "accept-encoding", SKIP_HEADER)
_NOT_RETURNED = (*_HOP_BY_HOP, "content-length", "content-encoding")

log = logging.getLogger(__name__)


class HttpUpstream:
    """A `Transport` to one base URL. Create it inside a running event loop.

    A POST is never sent again, even when a pooled connection turns out to be dead: nothing shows
    whether upstream had it, and so whether it is billed. The client's own retry decides.
    """

    def __init__(self, base_url: str, timeouts: Timeouts = DEFAULT_TIMEOUTS) -> None:
        """Raises `NetworkSettingError`."""
        self._timeouts = timeouts
        self._base_url = base_url.rstrip("/")
        self._not_connected = _NOT_CONNECTED
        self.skipped_settings: list[str] = []
        url = URL(base_url)
        proxy = proxy_for(url)  # aiohttp's `trust_env` would also read .netrc.
        self._sessions = [self._session(url, proxy)]
        """The ways to connect, starting with the one that last worked."""
        if proxy and not is_required(url.scheme):
            self._sessions.append(self._session(url, None))

    def _session(self, url: URL, proxy: URL | None) -> aiohttp.ClientSession:
        options: dict[str, Any] = {"limit": 0, "keepalive_timeout": POOLED_SECONDS}
        if url.scheme == "https" or (proxy and proxy.scheme == "https"):
            options["ssl"], self.skipped_settings = tls()
        if proxy and proxy.scheme in SOCKS:
            from proxy.upstream import socks  # Few need it.

            connector, proxy = socks.connector(proxy, **options), None
            self._not_connected += socks.FAILURES
        else:
            connector = aiohttp.TCPConnector(socket_factory=self._socket, **options)
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("user-agent", "accept", "content-type"),
            proxy=proxy,
        )

    async def send(self, request: Request) -> Response:
        first, *others = self._sessions
        try:
            return await self._send(first, request)
        except NotSentError as error:
            for other in others:
                with suppress(NotSentError):
                    response = await self._send(other, request)
                    log.warning("switching between the proxy and a direct connection: %s", error)
                    self._sessions = [other, first]
                    return response
            raise

    async def _send(self, session: aiohttp.ClientSession, request: Request) -> Response:
        headers = _without(request.headers, _NOT_FORWARDED)
        is_upload = not isinstance(request.body, bytes)
        length = request.headers.get("content-length")
        if is_upload and length:
            headers["content-length"] = length
        url = URL(self._base_url + request.target, encoded=True)
        # aiohttp's own read time-out starts only once upstream has taken the whole body.
        deadline = asyncio.timeout(self._timeouts.upstream)
        try:
            async with deadline:
                reply = await session.request(
                    request.method,
                    url,
                    headers=headers,
                    data=_payload(request),
                    allow_redirects=False,
                )
        except self._not_connected as error:
            raise NotSentError(self._explain(error)) from error
        except (aiohttp.ClientError, TimeoutError) as error:
            silence = f"no reply began within {self._timeouts.upstream:g} s"
            raise TransportError(silence if deadline.expired() else self._explain(error)) from error
        return _HttpResponse(reply, self._timeouts)

    async def aclose(self) -> None:
        for session in self._sessions:
            await session.close()

    def _explain(self, error: Exception) -> str:
        return ". ".join([_describe(error), *self.skipped_settings])

    def _socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        """A socket with TCP keep-alive, which holds a NAT open and detects a dead peer."""
        opened = socket.socket(*address[:3])
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # Without the second, closing would wait for ever on bytes that upstream does not take.
        unsent_ms = round(self._timeouts.stream * 1000)
        for name, value in (("TCP_KEEPIDLE", _PROBE_SECONDS), ("TCP_USER_TIMEOUT", unsent_ms)):
            with suppress(AttributeError, OSError):  # Not every system has them.
                opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return opened


class _HttpResponse(Response):
    def __init__(self, reply: aiohttp.ClientResponse, timeouts: Timeouts) -> None:
        super().__init__(reply.status, _without(Headers(reply.headers), _NOT_RETURNED))
        self._reply = reply
        self._silence_seconds = timeouts.stream if self.is_event_stream else timeouts.upstream
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None

    async def read_chunk(self) -> bytes:
        self._waiting_since = self._loop.time()
        if self._alarm is None:
            self._check_silence()
        try:
            chunk = await self._reply.content.readany()
            self._waiting_since = None
            if len(chunk) >= _LARGE_CHUNK:
                await asyncio.sleep(0)  # A compressed reply can go on and on without any waiting.
            return chunk
        except TimeoutError as error:
            raise TransportError(f"it was silent for {self._silence_seconds:g} s") from error
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise TransportError(_describe(error)) from error

    def _check_silence(self) -> None:
        """Fails a silent read. One timer serves many reads, as one each would be slow."""
        self._alarm = None
        if self._waiting_since is None:
            return
        left = self._waiting_since + self._silence_seconds - self._loop.time()
        if left > 0:
            self._alarm = self._loop.call_later(left, self._check_silence)
        else:
            self._reply.content.set_exception(TimeoutError())

    async def aclose(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if self._reply.content.is_eof():
            self._reply.release()
        else:
            self._reply.close()


def _payload(request: Request) -> object:
    if not isinstance(request.body, bytes):
        return request.body
    # aiohttp writes a large buffer in pieces, without blocking, only if it is given as a file.
    return io.BytesIO(request.body) if len(request.body) > 2**20 else request.body or None


def _without(headers: Headers, names: tuple[str, ...]) -> Headers:
    kept = headers.copy()
    for name in names:
        kept.popall(name, None)
    return kept


def _describe(error: Exception) -> str:
    """An error's message. A response error's full text would hold the request's credential."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        error = error.certificate_error
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({error.verify_message}). {TRUST_IT}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy at {error.host}:{error.port} cannot be reached ({error.strerror})"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message
    return str(error) or type(error).__name__


class ConnectionPools:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._pools: dict[str, HttpUpstream] = {}

    async def post(self, base_url: str, path: str, headers: Headers, body: bytes) -> Response:
        return await self.send(base_url, Request("POST", path, headers, body))

    async def send(self, base_url: str, request: Request) -> Response:
        if base_url not in self._pools:
            self._pools[base_url] = HttpUpstream(base_url, self._timeouts)
        return await self._pools[base_url].send(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
