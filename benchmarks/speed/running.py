"""One system while it runs: sending it a request, and reading its CPU, memory and pauses."""

import asyncio
import os
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import click
import psutil

from benchmarks.speed.isolation import free_port
from benchmarks.speed.systems import DUMMY_KEY, QUIET, Place, System
from benchmarks.speed.upstream import Upstream
from benchmarks.speed.workloads import Step, synthetic

CORES = sorted(os.sched_getaffinity(0))
"""The systems share the last. The client and the upstream share the first."""

_START_SECONDS = 180
_REQUEST_SECONDS = 180


class FailedRequestError(click.ClickException):
    pass


@dataclass
class Endpoint:
    name: str
    url: str
    upstream: Upstream
    client: aiohttp.ClientSession

    async def send(self, step: Step, on_first_byte: Callable[[], None] = lambda: None) -> float:
        """Seconds to the reply's first byte, less the upstream's own if nothing else is sent."""
        headers = {
            "content-type": "application/json",
            "anthropic-version": "2023-06-01",
            "x-api-key": DUMMY_KEY,
            "x-session-id": step.session,
            "x-headroom-session-id": step.session,
        }
        self.upstream.reply = step.reply
        started = time.perf_counter()
        url = f"{self.url}/v1/messages"
        async with self.client.post(url, data=step.body, headers=headers) as response:
            reply = await response.content.readany()
            seconds = time.perf_counter() - started - self.upstream.own_seconds
            on_first_byte()
            reply += await response.content.read()
        is_cut = response.content_type == "text/event-stream" and b"message_stop" not in reply
        if response.status != 200 or is_cut:
            raise FailedRequestError(f"{self.name} answered {response.status}: {reply[-400:]!r}")
        return seconds


@dataclass
class Running(Endpoint):
    process: psutil.Popen
    home: Path
    start_seconds: float = 0.0

    def cpu_seconds(self) -> float:
        """Of the whole process tree. The kernel's clock for a process is finer than /proc."""
        clocks = sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._tree())
        ended = self.process.cpu_times()
        return clocks + ended.children_user + ended.children_system

    def resident_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._tree()) / 2**20

    def take_pauses(self) -> list[float]:
        """The garbage collections since the last call, in seconds."""
        log = self.home / "pauses"
        pauses = [float(line) for line in log.read_text().split()]
        log.write_text("")
        return pauses

    def _tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    async def first_answer(self) -> None:
        step = next(synthetic("1 KB", "first"))
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(aiohttp.ClientConnectorError):
                await self.send(step)
                return
            await asyncio.sleep(0.01)
        output = (self.home / "output").read_text(errors="replace")
        raise click.ClickException(f"{self.name} did not start:\n{output[-2000:]}")

    async def wait_for_workers(self) -> None:
        """Waits until tokenthrift prints its address, which it does once every worker is ready."""
        output = self.home / "output"
        async with asyncio.timeout(_START_SECONDS):
            while self.url.encode() not in output.read_bytes():  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    def stop(self) -> None:
        for process in self._tree() if self.process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@asynccontextmanager
async def direct() -> AsyncIterator[Endpoint]:
    """An upstream with nothing in front of it."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)  # uvicorn hangs up after 5.
    timeout = aiohttp.ClientTimeout(_REQUEST_SECONDS)
    async with (
        Upstream() as upstream,
        aiohttp.ClientSession(connector=connector, timeout=timeout) as client,
    ):
        yield Endpoint("Direct", upstream.url, upstream, client)


@asynccontextmanager
async def started(system: System, peers: Path, pinned: bool = True) -> AsyncIterator[Running]:
    """Once it has answered one request. It has an empty environment and a scratch home."""
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        behind = await stack.enter_async_context(direct())
        place = Place(str(free_port()), behind.url, home, peers)
        cores = ",".join(map(str, CORES[-1:] if pinned else CORES))
        begun = time.perf_counter()
        process = psutil.Popen(
            ["taskset", "--cpu-list", cores, *system.command(place)],
            cwd=home,
            env=_environment(system, place),
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context((home / "output").open("wb")),
            stderr=subprocess.STDOUT,
        )
        url = f"http://127.0.0.1:{place.port}"
        running = Running(system.name, url, behind.upstream, behind.client, process, home)
        stack.callback(running.stop)
        await running.first_answer()
        running.start_seconds = time.perf_counter() - begun
        yield running


def _environment(system: System, place: Place) -> dict[str, str]:
    environment = {
        **QUIET,
        "HOME": str(place.home),
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(Path(__file__).with_name("probe")),
        "BENCHMARK_PAUSES": str(place.home / "pauses"),
    }
    if system.peer:
        # Both peers come with litellm's copy of the vocabularies that tiktoken would download.
        bundled = "lib/*/site-packages/litellm/litellm_core_utils/tokenizers"
        environment["TIKTOKEN_CACHE_DIR"] = str(next((place.peers / system.peer).glob(bundled)))
    return environment
