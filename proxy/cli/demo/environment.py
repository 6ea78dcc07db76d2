"""Playing the demo's requests to the simulator, with and without a gateway, and the result."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from rich.console import Group, RenderableType
from rich.text import Text

from proxy.cli.demo.script import DemoRequest
from proxy.exact import Json
from proxy.replies import whole_reply
from proxy.reporting.display import dollars, plain, table
from proxy.reporting.report import Report
from proxy.reporting.report_view import render
from proxy.server.app import Server, Settings, serving
from proxy.server.loopback import on_loopback
from proxy.simulator import Simulator, create_app
from proxy.storage.store import open_books

_OVERLOADED = 529
_ATTEMPTS = 3
_MARKER = {"cache_control": {"type": "ephemeral"}}

SIMULATED = (
    "This is simulated: a made-up workload, billed at list prices by a local stand-in for the API."
    " No model ran, and your own saving will differ."
)


class DemoError(Exception):
    """A request of the workload was not served."""


class Player:
    def __init__(self, session: aiohttp.ClientSession, url: str, simulator: Simulator) -> None:
        self._session = session
        self._url = f"{url}/v1/messages"
        self._simulator = simulator
        self._histories: dict[str, list[Json]] = {}

    async def send(self, step: DemoRequest) -> None:
        """Sends one request. Its reply joins the history, so signed thinking is checked."""
        self._simulator.responder = lambda _: step.reply
        if step.fault:
            self._simulator.fail_next(step.fault)
        history = self._histories.setdefault(step.conversation, [])
        history.append({"role": "user", "content": step.content})
        body = step.agent.params | {"messages": history}
        answer = await self._post(_marked(body) if step.agent.marks_cache else body, step)
        message = whole_reply(answer, streamed=bool(body.get("stream")))
        content = msgspec.json.decode(message or answer)["content"]
        history.append({"role": "assistant", "content": content})

    async def _post(self, body: Json, step: DemoRequest) -> bytes:
        data = msgspec.json.encode(body)
        headers = {"anthropic-version": "2023-06-01", "content-type": "application/json"}
        headers |= step.agent.headers
        for _ in range(_ATTEMPTS):
            async with self._session.post(self._url, data=data, headers=headers) as response:
                answer = await response.read()
            if response.ok:
                return answer
            if response.status != _OVERLOADED:
                break
        problem = answer.decode(errors="replace")
        raise DemoError(f"a demo request was answered with status {response.status}: {problem}")


def _marked(body: Json) -> Json:
    *earlier, last = body["messages"]
    last = last | {"content": _mark_last(last["content"])}
    return body | {"system": _mark_last(body["system"]), "messages": [*earlier, last]}


def _mark_last(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _MARKER]


@dataclass(slots=True)
class DemoClock:
    """A clock that stays at `now` until it is moved, or tells the real time if that is None."""

    now: float | None = None

    def __call__(self) -> float:
        return time.time() if self.now is None else self.now


@dataclass(frozen=True, slots=True)
class DemoSetup:
    server: Server
    simulator: Simulator
    clock: DemoClock
    player: Player

    async def play(self, steps: Iterable[DemoRequest]) -> None:
        """Sends each request at its own virtual time."""
        for step in steps:
            await self.idle_until(step.at)
            await self.player.send(step)

    async def idle_until(self, moment: float) -> None:
        """Lets virtual time pass, stopping at each keep-alive that falls due."""
        gateway = self.server.gateway
        while (due := gateway.next_keepalive_at()) is not None and due <= moment:
            self.clock.now = max(self.clock(), due)
            await gateway.send_due_keepalives()
        self.clock.now = moment

    async def trickle(self, steps: Iterable[DemoRequest], gap_seconds: float) -> None:
        """Moves to real time, and sends the requests evenly spaced."""
        self.clock.now = None
        for step in steps:
            await asyncio.sleep(gap_seconds)
            await self.player.send(step)


@asynccontextmanager
async def running_demo(
    data_dir: Path, clock: DemoClock, rules: str = "balanced", port: int = 0
) -> AsyncIterator[DemoSetup]:
    """Starts a simulator and a gateway that uses it. Raises what `serving` raises."""
    simulator = Simulator(clock, keep_bodies=False)
    async with (
        _listening(simulator) as upstream,
        serving(Settings(upstream, data_dir, rules, port=port), clock) as server,
        aiohttp.ClientSession() as session,
    ):
        yield DemoSetup(server, simulator, clock, Player(session, server.url, simulator))


async def cost_without_gateway(steps: Sequence[DemoRequest]) -> float:
    """What a simulator of its own bills for the same requests at the same times."""
    clock = DemoClock()
    simulator = Simulator(clock, keep_bodies=False)
    async with _listening(simulator) as url, aiohttp.ClientSession() as session:
        player = Player(session, url, simulator)
        for step in steps:
            clock.now = step.at
            await player.send(step)
    return simulator.total_usd


def _listening(simulator: Simulator) -> AbstractAsyncContextManager[str]:
    return on_loopback(create_app(simulator), shutdown_timeout=1, handler_cancellation=False)


@dataclass(frozen=True, slots=True)
class DemoResult:
    rules: str
    report: Report
    billed_usd: float
    """The simulator's own bill behind the gateway."""
    direct_usd: float
    """A second simulator's bill for the same work, with no gateway."""

    def to_json(self) -> dict[str, Any]:
        bills = {"with_gateway_usd": self.billed_usd, "without_gateway_usd": self.direct_usd}
        return self.report.to_json() | {"simulated": True, "rules": self.rules, "simulator": bills}

    def __rich__(self) -> RenderableType:
        totals = self.report.billed.totals
        check = table("The ledger, checked", figures=("Ledger", "Simulator's bill"))
        check.add_row("Without the gateway", dollars(totals.baseline_usd), dollars(self.direct_usd))
        check.add_row("With the gateway", dollars(totals.actual_usd), dollars(self.billed_usd))
        heading = plain(f"Three days of a small team's agents, under the {self.rules} rules")
        return Group(heading, Text(), render(self.report), Text(), check, Text(), Text(SIMULATED))


async def compare(
    demo: DemoSetup, data_dir: Path, steps: list[DemoRequest], end: float
) -> DemoResult:
    """Plays the steps through the gateway, and then directly."""
    await demo.play(steps)
    await demo.idle_until(end)
    direct_usd = await cost_without_gateway(steps)
    report = await asyncio.to_thread(_read_report, data_dir)
    return DemoResult(demo.server.rules().name, report, demo.simulator.total_usd, direct_usd)


def _read_report(data_dir: Path) -> Report:
    with open_books(data_dir) as ledger:
        return Report.read(ledger, by="project")
