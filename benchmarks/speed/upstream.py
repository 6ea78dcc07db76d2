"""The provider that one system talks to: the simulator, with its streams cut finer and timed."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from aiohttp import web

from benchmarks.speed.isolation import free_port
from proxy.http import Headers, Request
from proxy.simulator import Reply, Simulator

DELTAS = 200
PACE_SECONDS = 0.005
WORDS = Reply(" ".join(f"word{number:03}" for number in range(DELTAS)))

_OPENING_EVENTS = 3
"""Up to the first delta, because a peer may hold a stream back until it has content."""


class Upstream:
    """Whoever sends a request sets `reply` and the manner of answering first."""

    def __init__(self) -> None:
        self.simulator = Simulator(responder=lambda _: self.reply, keep_bodies=False)
        self.reply = WORDS
        self.is_paced = False
        self.repeats = False
        """Answer at once with the last stream, so that the simulator does not limit the load."""
        self.may_finish = asyncio.Event()
        self.may_finish.set()
        self.own_seconds = 0.0
        """What the last request spent here before its first byte left."""
        self._last_stream = b""
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def __aenter__(self) -> "Upstream":
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        if self.repeats:
            return web.Response(body=self._last_stream, content_type="text/event-stream")
        arrived = time.perf_counter()
        call = Request(request.method, request.raw_path, Headers(request.headers), body)
        reply = await self.simulator.send(call)
        content = await reply.read()
        if not reply.is_event_stream:
            self.own_seconds = time.perf_counter() - arrived
            return web.Response(status=reply.status, headers=reply.headers, body=content)
        events = list(_finely_cut(content))
        self._last_stream = b"".join(events)
        self.own_seconds = time.perf_counter() - arrived
        return await self._stream(request, reply.headers, events)

    async def _stream(
        self, request: web.Request, headers: Headers, events: Sequence[bytes]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        await response.write(b"".join(events[:_OPENING_EVENTS]))
        await asyncio.sleep(PACE_SECONDS)  # The client shares this loop, and times the first byte.
        await self.may_finish.wait()
        for event in events[_OPENING_EVENTS:]:
            await response.write(event)
            if self.is_paced:
                await asyncio.sleep(PACE_SECONDS)
        return response


def _finely_cut(stream: bytes) -> Iterator[bytes]:
    """The same stream in about `DELTAS` deltas, where its text is long enough."""
    events = [
        msgspec.json.decode(line.removeprefix(b"data: "))
        for line in stream.splitlines()
        if line.startswith(b"data: ")
    ]
    size = max(1, round(sum(len(_piece(event)[1]) for event in events) / DELTAS))
    for event in events:
        member, text = _piece(event)
        parts = [
            {**event, "delta": {**event["delta"], member: text[start : start + size]}}
            for start in range(0, len(text), size)
        ]
        for part in parts or [event]:
            yield b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(part))


def _piece(event: dict[str, Any]) -> tuple[str, str]:
    delta = event.get("delta", {})
    member = "text" if "text" in delta else "partial_json"
    return member, delta.get(member, "")
