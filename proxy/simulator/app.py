"""Serves a simulator over HTTP, with two endpoints of its own for faults and the bill."""

import asyncio
import dataclasses
from typing import Any

import msgspec
from aiohttp import web

from proxy.http import Headers, Request, Response, TransportError, WholeResponse
from proxy.simulator.faults import Fault
from proxy.simulator.provider import Simulator
from proxy.simulator.responses import CutResponse, json_response, refusal_response
from proxy.simulator.wire import MAX_BODY_BYTES, Refusal, too_large

_DISCONNECT_POLL_SECONDS = 0.02
_FAULT_FIELDS = frozenset(field.name for field in dataclasses.fields(Fault))
_BILL_FIELDS = ("time", "target", "model", "status", "error", "usage", "usd", "client_left")


def create_app(simulator: Simulator) -> web.Application:
    async def provider(request: web.Request) -> web.StreamResponse:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _whole(refusal_response(too_large()))
        watcher = asyncio.create_task(_cancel_on_disconnect(request, asyncio.current_task()))
        try:
            call = Request(request.method, request.raw_path, Headers(request.headers), body)
            return await _relay(await simulator.send(call), request)
        finally:
            watcher.cancel()

    async def add_fault(request: web.Request) -> web.Response:
        try:
            fields = msgspec.json.decode(await request.read(), type=dict[str, Any])
            if unknown := fields.keys() - _FAULT_FIELDS:
                raise ValueError(f"unknown field `{min(unknown)}`")
            simulator.fail_next(msgspec.convert(fields, Fault))
        except ValueError as error:
            return _whole(refusal_response(Refusal(f"Not a fault: {error}")))
        return web.Response(status=204)

    async def bill(request: web.Request) -> web.Response:
        calls = [{name: getattr(call, name) for name in _BILL_FIELDS} for call in simulator.calls]
        totals = {"requests": len(calls), "total_usd": simulator.total_usd}
        return _whole(json_response({**totals, "calls": calls}))

    app = web.Application(client_max_size=MAX_BODY_BYTES + 1)
    app.router.add_post("/_simulator/fault", add_fault)
    app.router.add_get("/_simulator/bill", bill)
    app.router.add_route("*", "/{path:.*}", provider)
    return app


async def _cancel_on_disconnect(request: web.Request, handler: asyncio.Task[Any] | None) -> None:
    """aiohttp does this only if whoever runs the app asks for it, and the books depend on it."""
    while request.transport is not None:  # noqa: ASYNC110 (aiohttp offers no event to wait on)
        await asyncio.sleep(_DISCONNECT_POLL_SECONDS)
    if handler:
        handler.cancel()


def _whole(response: WholeResponse) -> web.Response:
    return web.Response(status=response.status, headers=response.headers, body=response.body)


async def _relay(response: Response, request: web.Request) -> web.StreamResponse:
    if isinstance(response, WholeResponse) and not isinstance(response, CutResponse):
        return _whole(response)
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    try:
        await stream.prepare(request)
        while chunk := await response.read_chunk():
            await stream.write(chunk)
    except (TransportError, ConnectionError):
        if request.transport:
            request.transport.close()
    finally:
        await response.aclose()
    return stream
