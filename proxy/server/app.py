"""Assembling the gateway's parts into a web application, and running it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from proxy.gateway import Gateway
from proxy.http import Clock, Transport
from proxy.ledger.record import CallRecord
from proxy.limits import DEFAULT_TIMEOUTS, Timeouts
from proxy.prompt.clients import CLIENTS
from proxy.recordings.capture import DEFAULT_DAYS, FOLDER, MAX_DAYS
from proxy.recordings.capture.archive import keep_sweeping
from proxy.recordings.capture.hooks import RecordingHooks
from proxy.recordings.capture.transport import Capture
from proxy.reporting.metrics.calls import Metrics
from proxy.reporting.page import add_routes
from proxy.reporting.page.state import GatewayState
from proxy.reporting.trials import StudySummary, read_studies
from proxy.server.access.settings import Access, is_loopback
from proxy.server.connections import Connections
from proxy.server.live_rules import LiveRules
from proxy.server.protection import Protection
from proxy.server.relay import refuse, relay
from proxy.server.session_route import add_session_route
from proxy.server.workers import BACKLOG, WorkerSockets
from proxy.storage.base import StorageError
from proxy.storage.store import SqlStore, open_store
from proxy.upstream.dispatch import Dispatcher
from routing_rules.classifier.weights import shipped_weights
from serializers import tokens

log = logging.getLogger(__name__)

_PUBLISH_SECONDS = 5
_KEEPALIVE_POLL_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Settings:
    upstream: str
    data_dir: Path
    rules: str = "balanced"
    host: str = "127.0.0.1"
    port: int = 0
    capture: bool = False
    database: str = field(default="", repr=False)
    access: Access = field(default_factory=Access)
    timeouts: Timeouts = DEFAULT_TIMEOUTS
    capture_days: int = DEFAULT_DAYS


@dataclass(frozen=True, slots=True)
class Server:
    url: str
    gateway: Gateway
    rules: LiveRules
    store: SqlStore
    protection: Protection
    metrics: Metrics


@asynccontextmanager
async def serving(
    settings: Settings,
    clock: Clock = time.time,
    on_record: Callable[[CallRecord], None] = lambda record: None,
    seat: WorkerSockets | None = None,
) -> AsyncIterator[Server]:
    """Runs the whole server, as one of several workers if `seat` is given.

    Raises `AccessError`, `RulesError`, `StorageError`, or `OSError` for an unusable address.
    """
    rules = LiveRules(settings.rules)
    metrics = Metrics(rules().catalogue.ids, CLIENTS)
    rules.announce(metrics)

    def observe(record: CallRecord) -> None:
        metrics.observe(record)
        on_record(record)

    async with AsyncExitStack() as stack:
        store = open_store(settings.data_dir, settings.database)
        stack.push_async_callback(store.aclose)
        upstream = Dispatcher(settings.upstream, rules, settings.timeouts)
        stack.push_async_callback(upstream.aclose)
        protection = Protection(
            settings.access, settings.host, store.database, rules, clock, metrics
        )
        stack.push_async_callback(protection.aclose)
        await protection.open()
        gateway = Gateway(
            protection.before(upstream),
            store,
            rules,
            clock,
            observe,
            metrics,
            admission=protection.admission,
            keeps_paths=settings.capture,
            witness=RecordingHooks() if settings.capture else None,
            is_local=is_loopback(settings.host),
            shadow_calls=True,
        )
        stack.push_async_callback(gateway.aclose)
        inner: Transport = gateway
        captures = settings.data_dir / FOLDER
        if settings.capture:
            inner = Capture(gateway, captures, clock, settings.capture_days)
            stack.push_async_callback(inner.aclose)
        if settings.capture or captures.is_dir():
            days = settings.capture_days if settings.capture else MAX_DAYS
            await stack.enter_async_context(_in_background(keep_sweeping(captures, clock, days)))
        # Not in a thread, whose own heap would keep the memory that loading frees.
        tokens.load()
        rules().catalogue.warm()
        shipped_weights()

        def state() -> GatewayState:
            statuses = (rules.status, *protection.key_rules())
            return GatewayState(statuses, settings.access.uses_keys)

        edge = protection.edge(inner, gateway)
        app = _application(edge, metrics, store, seat, settings.timeouts)
        app.middlewares.append(protection.auth.check)
        add_routes(app, settings.data_dir, clock, settings.database, state)
        add_session_route(app, store, settings.access, settings.host)
        # Started first and so ended last: streams that drain still hold their reservations.
        await stack.enter_async_context(_in_background(protection.run()))
        with suppress(StorageError):  # A full disk is no reason not to serve.
            await store.catch_up()  # Other nodes' records first, in case the database goes away.
        await stack.enter_async_context(_in_background(gateway.housekeeping.run()))
        connections = Connections(app, settings.timeouts)
        runner = connections.runner
        await runner.setup()
        await stack.enter_async_context(_in_background(connections.watch()))
        stack.push_async_callback(connections.drain)
        for listener in seat.sockets if seat else ():
            await web.SockSite(runner, listener, backlog=BACKLOG).start()
        if seat is None:
            await web.TCPSite(runner, settings.host, settings.port, backlog=BACKLOG).start()
        await stack.enter_async_context(_in_background(rules.watch(metrics)))
        await stack.enter_async_context(_in_background(_keep_caches_alive(gateway)))
        await stack.enter_async_context(_in_background(_publish_trials(store, metrics, clock)))
        url = URL.build(scheme="http", host=settings.host, port=runner.addresses[0][1])
        yield Server(str(url), gateway, rules, store, protection, metrics)


def _application(
    transport: Transport,
    metrics: Metrics,
    store: SqlStore,
    worker: WorkerSockets | None,
    timeouts: Timeouts,
) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "service": "tokenthrift"})

    async def readiness(_: web.Request) -> web.Response:
        if await store.is_ready():
            return web.json_response({"status": "ready"})
        return web.json_response({"status": "serving without its database"}, status=503)

    async def series(_: web.Request) -> web.Response:
        body, content_type = metrics.render()
        body = await worker.all_series() if worker else body
        return web.Response(body=body, headers={"content-type": content_type})

    async def api(request: web.Request) -> web.StreamResponse:
        return await relay(transport, request, timeouts)

    app = web.Application(middlewares=[_errors_in_api_shape])
    app.router.add_route("*", "/v1/{rest:.*}", api)
    app.router.add_get("/tokenthrift/advice/{name:.+}", api)
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/api/hello", health)  # Claude Code's connectivity probe.
    app.router.add_get("/metrics", series)
    return app


@web.middleware
async def _errors_in_api_shape(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        problem = f"no route for {request.method} {request.path[:200]}; the API is under /v1/"
        return refuse(request, error.status, "not_found_error", problem)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        if request.writer.output_size:
            raise  # Part of a reply is out, and aiohttp will cut the connection.
        log.exception("%s %s failed", request.method, request.path)
        return refuse(request, 500, "api_error", "an internal error; see the gateway's log")


async def _keep_caches_alive(gateway: Gateway) -> None:
    # Each batch is its own task, so that one slow call cannot make the next ones late.
    async with asyncio.TaskGroup() as batches:
        while True:
            await asyncio.sleep(_KEEPALIVE_POLL_SECONDS)
            if gateway.next_keepalive_at() is not None:
                batches.create_task(_logging_errors(gateway.send_due_keepalives()))


async def _publish_trials(store: SqlStore, metrics: Metrics, clock: Clock) -> None:
    """From the database, so that every node shows the same verdicts."""

    def read() -> list[StudySummary]:
        with store.books() as ledger:
            return read_studies(ledger, clock())

    while True:
        with suppress(StorageError):  # The last figures stand.
            metrics.trials.show(await asyncio.to_thread(read))
        await asyncio.sleep(_PUBLISH_SECONDS)


async def _logging_errors(work: Coroutine[Any, Any, None]) -> None:
    try:
        await work
    except Exception:
        log.exception("a background task failed")


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(_logging_errors(work))
    await asyncio.sleep(0)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
