"""The `Transport` interface that all traffic passes through, with its requests and replies.

The provider, the gateway and the simulator are each a `Transport`, so they stack: the server
puts a socket in front of the gateway, and replay puts the simulator behind it.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from typing import Protocol

import msgspec
from multidict import CIMultiDict

from proxy.limits import MAX_BODY_BYTES

Clock = Callable[[], float]
"""Seconds since the epoch. Passed in everywhere, so that replay and tests can own time."""

Headers = CIMultiDict[str]


class TransportError(Exception):
    """The other side could not be reached, or its reply was cut short."""

    may_have_billed = True


class NotSentError(TransportError):
    """The request never left, so nothing was billed for it."""

    may_have_billed = False


class NetworkSettingError(NotSentError):
    """A proxy or certificate variable cannot be used."""


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    target: str
    """The path and query, as they were on the wire."""
    headers: Headers
    body: bytes | AsyncIterable[bytes]
    """Always bytes for the Messages API. Uploads that are only passed through are streamed."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


class Response(ABC):
    """A reply whose body may still be arriving. Whoever receives one must `aclose` it."""

    def __init__(self, status: int, headers: Headers) -> None:
        self.status = status
        self.headers = headers

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("content-type", "").startswith("text/event-stream")

    @abstractmethod
    async def read_chunk(self) -> bytes:
        """The bytes that have arrived, or b"" at the end. Raises `TransportError` on a cut."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release the reply. Before its end, this cancels the call behind it."""

    async def read(self) -> bytes:
        """The whole body. Closes the reply."""
        chunks, size = [], 0
        try:
            while chunk := await self.read_chunk():
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    raise TransportError(f"its reply is larger than {MAX_BODY_BYTES // 2**20} MB")
                chunks.append(chunk)
        finally:
            await self.aclose()
        return b"".join(chunks)


class WholeResponse(Response):
    """A reply that is already in memory."""

    def __init__(self, status: int, headers: Headers, body: bytes) -> None:
        super().__init__(status, headers)
        self.body = body
        self._unread = body

    async def read_chunk(self) -> bytes:
        chunk, self._unread = self._unread, b""
        return chunk

    async def aclose(self) -> None:
        self._unread = b""


class CopiedResponse(Response):
    """A reply that hands all that was read of it to `on_end` when it is closed."""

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


class Transport(Protocol):
    async def send(self, request: Request) -> Response:
        """Return once the reply's headers are known. Raises `TransportError` if they never are."""
        ...


def error_body(error_type: str, message: str) -> bytes:
    return msgspec.json.encode({"type": "error", "error": {"type": error_type, "message": message}})


def error_response(status: int, error_type: str, message: str) -> WholeResponse:
    """An error of the gateway's own, in Anthropic's shape."""
    headers = Headers({"content-type": "application/json"})
    return WholeResponse(status, headers, error_body(error_type, f"tokenthrift: {message}"))
