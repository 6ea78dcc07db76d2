"""A gateway and a simulator on loopback, sharing a clock that the test owns."""

import asyncio
import json
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from proxy.server.app import Settings, serving
from proxy.server.loopback import on_loopback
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


def listening(app):
    return on_loopback(app, shutdown_timeout=0.1)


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

    def record_of(self, answer):
        return next(r for r in self.records if r.id == answer.headers["x-tokenthrift-id"])

    @property
    def keepalives(self):
        """The keep-alives that reached upstream."""
        calls = zip(self.simulator.calls, self.sent, strict=True)
        return [call for call, body in calls if body.get("max_tokens") == 0]

    @property
    def refusals(self):
        return [call.error for call in self.simulator.calls if call.error]

    async def metric(self, name, **labels):
        """The sum of the series that have this name and these labels."""
        families = text_string_to_metric_families((await self.get("/metrics")).raw.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"tokenthrift_{name}" and labels.items() <= sample.labels.items()
        )

    async def edit_rules(self, text):
        """Saves the rules file, and waits until the gateway has taken it up."""
        before = self.server.rules().revision
        self.rules_file.write_text(text)
        with patch("proxy.server.live_rules.SETTLE_SECONDS", 0):
            await until(lambda: self.server.rules().revision != before)


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def play(scenario, rules="balanced", **options):
    """Runs `scenario(rig)` on a new rig, for tests that cannot be coroutines or use fixtures."""

    async def main(folder):
        async with running(folder, rules, **options) as rig:
            await scenario(rig)

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))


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
