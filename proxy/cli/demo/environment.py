"""Running the simulator on loopback and on the demo's clock, with or without a gateway."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from proxy.cli.demo.player import Player
from proxy.cli.demo.script import DemoRequest
from proxy.server.app import Server, Settings, serving
from proxy.server.loopback import on_loopback
from proxy.simulator import Simulator, create_app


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
