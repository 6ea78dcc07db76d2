"""A gateway and a simulator on loopback, sharing a clock that the test owns."""

import json
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from proxy.server.app import Settings, serving
from proxy.simulator import Simulator, create_app

OPUS, SONNET, HAIKU = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"
HEADERS = {"x-api-key": "sk-test-key", "anthropic-version": "2023-06-01"}


class Clock:
    """Stands still until it is moved."""

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now


@dataclass
class Answer:
    status: int
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def events(self):
        lines = self.raw.decode().splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    @property
    def model(self):
        return self.headers["x-tokenthrift-model"]


@asynccontextmanager
async def listening(app):
    """Serves an aiohttp application on a free loopback port, and yields its URL."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Rig:
    """`rules` is a preset's name, or the text of a rules file."""

    def __init__(self, folder, clock, simulator, upstream, session):
        self.folder = folder
        self.data_dir = folder / "data"
        self.rules_file = folder / "rules.yaml"
        self.clock = clock
        self.simulator = simulator
        self.upstream = upstream
        self.session = session
        self.records = []
        self.server = None
        self._running = AsyncExitStack()

    @property
    def url(self):
        return self.server.url

    async def restart(self, rules, **settings):
        await self.stop()
        if ":" in rules:
            self.rules_file.write_text(rules)
            rules = str(self.rules_file)
        settings = Settings(self.upstream, self.data_dir, rules, **settings)
        running = serving(settings, self.clock, self.records.append)
        self.server = await self._running.enter_async_context(running)

    async def stop(self):
        await self._running.aclose()

    async def post(self, body, headers=None, path="/v1/messages", direct=False):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = HEADERS | {"content-type": "application/json"} | (headers or {})
        url = (self.upstream if direct else self.url) + path
        async with self.session.post(url, data=data, headers=headers) as response:
            return Answer(response.status, response.headers, await response.read())

    async def get(self, path, headers=None):
        async with self.session.get(self.url + path, headers=headers) as response:
            return Answer(response.status, response.headers, await response.read())

    async def idle(self, seconds):
        """Lets time pass, stopping at each keep-alive that falls due."""
        end, gateway = self.clock.now + seconds, self.server.gateway
        while (due := gateway.next_keepalive_at()) is not None and due <= end:
            self.clock.now = max(self.clock.now, due)
            await gateway.send_due_keepalives()
        self.clock.now = end

    @property
    def sent(self):
        """The bodies that reached upstream, decoded."""
        return [json.loads(call.body) for call in self.simulator.calls]

    def total(self, field):
        return sum(getattr(record, field) for record in self.records)


@asynccontextmanager
async def running(folder, rules="balanced", upstream_app=None, **simulator_options):
    """With `upstream_app`, that application stands where the simulator would."""
    clock = Clock()
    simulator = Simulator(clock, **simulator_options)
    async with (
        listening(upstream_app or create_app(simulator)) as upstream,
        aiohttp.ClientSession() as session,
    ):
        rig = Rig(folder, clock, simulator, upstream, session)
        await rig.restart(rules)
        try:
            yield rig
        finally:
            await rig.stop()
