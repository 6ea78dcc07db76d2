"""Keeps the clients' requests on disk, prompts included, for `tokenthrift replay`.

A file is a `Header`, then `Part` and `Call` lines. A call names its parts by number, so a long
conversation costs one copy of each message. Every file can be read, or deleted, on its own.
"""

import asyncio
import logging
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash
from msgspec import Raw, Struct

from proxy.http import Clock, Headers, Request, Response, Transport

VERSION = 1
MAX_WAITING_BYTES = 256 * 2**20
_MAX_PARTS_PER_FILE = 200_000
_SHORTEST_CREDENTIAL = 12
_KEPT_HEADER = re.compile(
    r"anthropic-(version|beta)|user-agent|x-claude-(code|1p)-.*|x-tokenthrift-.*"
    r"|(x-)?(parent-|opencode-)?(session|thread)-id"
)
_SECRET_HEADER = re.compile(r"key|token(?!thrift)|auth|secret")

log = logging.getLogger(__name__)


class Header(Struct, tag="tokenthrift-capture"):
    version: int


class Part(Struct, tag="part"):
    number: int
    json: Raw


class Call(Struct, tag="call"):
    at: float
    headers: dict[str, str]
    fields: dict[str, int]
    """Every member of the body but `messages`."""
    messages: list[int]
    stop_reason: str
    usage: dict[str, Any]


class Capture:
    """A transport that records the Messages calls that succeed, and changes nothing."""

    def __init__(self, inner: Transport, folder: Path, clock: Clock) -> None:
        self._inner = inner
        self._clock = clock
        self._writer = _Writer(folder)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._waiting_bytes = 0
        self._closed = False

    async def send(self, request: Request) -> Response:
        at = self._clock()
        response = await self._inner.send(request)
        if request.path == "/v1/messages" and response.status == 200:
            return _Copied(response, partial(self._enqueue, at, request, response.is_event_stream))
        return response

    async def aclose(self) -> None:
        """Finish writing. The inner transport stays open."""
        if not self._closed:
            self._closed = True
            await asyncio.wrap_future(self._thread.submit(self._writer.close))
            self._thread.shutdown()

    def _enqueue(self, at: float, request: Request, streamed: bool, reply: bytes) -> None:
        if self._closed or not isinstance(request.body, bytes):
            return
        if self._waiting_bytes > MAX_WAITING_BYTES:
            log.warning("capture: a request is left out, because the disk is not keeping up")
            return
        size = len(request.body) + len(reply)
        self._waiting_bytes += size
        write = partial(self._writer.write, at, request.headers, request.body, streamed, reply)
        written = asyncio.get_running_loop().run_in_executor(self._thread, write)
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
        if on_end:
            on_end(b"".join(self._chunks))
        await self._inner.aclose()


class _Writer:
    """Used by one thread only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._day = ""
        self._numbers: dict[bytes, int] = {}
        self._failing = False

    def write(self, at: float, headers: Headers, body: bytes, streamed: bool, reply: bytes) -> None:
        try:
            fields = msgspec.json.decode(_without_credentials(body, headers), type=dict[str, Raw])
            messages = msgspec.json.decode(fields.pop("messages", b""), type=list[Raw])
            if "mcp_servers" in fields:
                fields["mcp_servers"] = _without_tokens(fields["mcp_servers"])
            file = self._file_for(at)
            call = Call(
                at,
                _kept_headers(headers),
                {name: self._number(file, value) for name, value in fields.items()},
                [self._number(file, message) for message in messages],
                *_ending(reply, streamed),
            )
            file.write(msgspec.json.encode(call) + b"\n")
            file.flush()
            self._failing = False
        except (ValueError, RecursionError):
            log.warning("capture: a request is left out, because its body cannot be parsed")
        except OSError as error:
            if not self._failing:
                log.warning("capture: cannot write to %s: %s", self._folder, error)
            self._failing = True
            self.close()  # Parts may be missing from this file, so the next call starts another.

    def close(self) -> None:
        file, self._file = self._file, None
        self._numbers.clear()
        if file:
            with suppress(OSError):
                file.close()

    def _file_for(self, at: float) -> BinaryIO:
        day = datetime.fromtimestamp(at, UTC).date().isoformat()
        if self._file is None or day > self._day or len(self._numbers) > _MAX_PARTS_PER_FILE:
            self.close()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, _ = tempfile.mkstemp(".jsonl", f"{day}-", self._folder)  # Mode 0600.
            self._file, self._day = os.fdopen(descriptor, "wb"), day
            self._file.write(msgspec.json.encode(Header(VERSION)) + b"\n")
        return self._file

    def _number(self, file: BinaryIO, value: Raw) -> int:
        key = xxhash.xxh3_128_digest(memoryview(value))
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            # In valid JSON, a line break can only be spacing.
            one_line = Raw(bytes(value).translate(None, b"\r\n"))
            file.write(msgspec.json.encode(Part(self._numbers[key], one_line)) + b"\n")
        return self._numbers[key]


def _kept_headers(headers: Headers) -> dict[str, str]:
    return {
        name: ",".join(headers.getall(name)).encode(errors="replace").decode()
        for name in map(str.lower, headers)
        if _KEPT_HEADER.fullmatch(name) and not _SECRET_HEADER.search(name)
    }


def _without_credentials(body: bytes, headers: Headers) -> bytes:
    """An agent that prints its environment puts its own key into the prompt."""
    for value in (*headers.getall("x-api-key", ()), *headers.getall("authorization", ())):
        credential = value.rpartition(" ")[2].encode(errors="replace")
        if len(credential) >= _SHORTEST_CREDENTIAL:
            body = body.replace(credential, b"[credential]")
    return body


def _without_tokens(mcp_servers: Raw) -> Raw:
    servers = msgspec.json.decode(mcp_servers, type=list[dict[str, Raw]] | None) or []
    for server in servers:
        server.pop("authorization_token", None)
    return Raw(msgspec.json.encode(servers))


class _Reply(Struct):
    """A message, or an event of a stream, where the same members sit one level down."""

    stop_reason: str | None = None
    usage: dict[str, Any] = {}
    message: "_Reply | None" = None
    delta: "_Reply | None" = None


def _ending(reply: bytes, streamed: bool) -> tuple[str, dict[str, Any]]:
    """The stop reason and usage, as far as they arrived."""
    stop_reason = ""
    usage: dict[str, Any] = {}
    for data in re.findall(rb'(?m)^data:(.*"usage".*)', reply) if streamed else [reply]:
        with suppress(msgspec.DecodeError):
            event = msgspec.json.decode(data, type=_Reply)
            for part in filter(None, (event.message, event.delta, event)):
                stop_reason = part.stop_reason or stop_reason
                usage |= {name: count for name, count in part.usage.items() if count is not None}
    return stop_reason, usage
