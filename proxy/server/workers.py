"""`--workers`: the supervisor, which holds the port but serves nothing, and each worker's side."""

import asyncio
import logging
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, ClassVar

log = logging.getLogger(__name__)

BACKLOG = 4096
"""Connections that can wait for a worker."""
_GATHER_EVERY_SECONDS = 5.0
"""What a worker counted since it was last asked dies with it. The ledger still has it."""
_GATHER_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 10.0
_STOP_SECONDS = 30.0
"""After the drain, for the last writes to the ledger."""

_processes = multiprocessing.get_context("spawn")

_LOWEST_STANDS = (b"tokenthrift_rules_last_load_successful", b"tokenthrift_start_time_seconds")
_OUTLIVES_ITS_WORKER = b"tokenthrift_start_time_seconds"


@dataclass(frozen=True, slots=True)
class WorkerSockets:
    """A worker's listening sockets, and its pipes to the supervisor."""

    sockets: list[socket.socket]
    reports: Connection
    """The worker reports how its start went, and then its metrics whenever it is asked."""
    questions: Connection
    """The worker asks for all the workers' metrics."""

    _asking: ClassVar = threading.Lock()

    def fail(self, problem: str) -> None:
        with suppress(OSError):
            self.reports.send((False, problem))

    def start_reporting(
        self, banner: str, series: Callable[[], bytes], stop: Callable[[], None]
    ) -> None:
        """Answers the supervisor, and calls `stop` if that dies. Call it on the event loop."""
        loop = asyncio.get_running_loop()

        async def render() -> bytes:
            return series()

        def report() -> None:
            with suppress(EOFError, OSError, RuntimeError, CancelledError):
                self.reports.send((True, banner))
                while self.reports.recv():
                    self.reports.send(asyncio.run_coroutine_threadsafe(render(), loop).result())
            with suppress(RuntimeError):  # its event loop has closed
                loop.call_soon_threadsafe(stop)

        threading.Thread(target=report, name="supervisor", daemon=True).start()

    async def all_series(self) -> bytes:
        def ask() -> bytes:
            with self._asking:
                self.questions.send(True)
                return self.questions.recv_bytes()

        return await asyncio.to_thread(ask)


class WorkerError(Exception):
    """A worker could not start. The message says why."""


class _WorkerProcess:
    def __init__(self, work: Callable[[WorkerSockets], None], sockets: list[socket.socket]) -> None:
        self.reports, reports = _processes.Pipe()
        self.questions, questions = _processes.Pipe()
        own = WorkerSockets(sockets, reports, questions)
        self.process = _processes.Process(target=work, args=(own,))
        self.process.start()
        reports.close()
        questions.close()
        self.banner = self.problem = ""
        self.series = b""
        self.is_asked = False

    def receive(self) -> None:
        with suppress(EOFError, OSError):
            while self.reports.poll():
                message = self.reports.recv()
                if isinstance(message, bytes):
                    self.series, self.is_asked = message, False
                elif message[0]:
                    self.banner = message[1]
                else:
                    self.problem = message[1]

    def ask(self) -> None:
        if self.banner and not self.is_asked:
            with suppress(OSError):
                self.reports.send(True)
                self.is_asked = True

    def has_question(self) -> bool:
        with suppress(EOFError, OSError):
            return self.questions.poll() and bool(self.questions.recv())
        return False

    def close(self) -> None:
        self.process.join()
        self.process.close()
        self.reports.close()
        self.questions.close()


class Supervisor:
    """Runs `work`, which must be picklable, in several processes, and replaces any that die."""

    def __init__(
        self,
        work: Callable[[WorkerSockets], None],
        count: int,
        host: str,
        port: int,
        drain_seconds: float,
    ) -> None:
        self._drain_seconds = drain_seconds
        self._work = work
        self._count = count
        self._sockets = _listen(host, port)
        self._workers: list[_WorkerProcess] = []
        self._ended_series = b""
        self._is_stopping = False
        self._pause = self._start_at = self._gathered_at = 0.0

    def run(self, announce: Callable[[str], None]) -> None:
        """Serves until SIGTERM or SIGINT. Raises `WorkerError` if a first start fails."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop_soon)
        try:
            is_announced = False
            while not self._is_stopping:
                while len(self._workers) < self._count and time.monotonic() >= self._start_at:
                    self._workers.append(_WorkerProcess(self._work, self._sockets))
                for cause in self._poll():
                    if not is_announced:
                        raise WorkerError(cause)
                    log.error("replacing a worker: %s", cause)
                if not is_announced and all(worker.banner for worker in self._workers):
                    announce(self._workers[0].banner)
                    is_announced = True
        finally:
            self._stop()

    def _stop_soon(self, *_: Any) -> None:
        self._is_stopping = True

    def _stop(self) -> None:
        for listener in self._sockets:
            listener.close()
        for worker in self._workers:
            worker.process.terminate()
        deadline = time.monotonic() + self._drain_seconds + _STOP_SECONDS
        while self._workers and time.monotonic() < deadline:
            self._poll()
        for worker in self._workers:
            worker.process.kill()
            worker.close()

    def _poll(self) -> list[str]:
        """Waits a moment for something to happen. Returns why each worker that ended did."""
        lines = [(w.reports, w.questions, w.process.sentinel) for w in self._workers]
        wait([line for each in lines for line in each], 0.2)
        askers = [worker for worker in self._workers if worker.has_question()]
        if askers or time.monotonic() - self._gathered_at > _GATHER_EVERY_SECONDS:
            self._gather()
        if askers:
            total = summed([worker.series for worker in self._workers], [self._ended_series])
            for worker in askers:
                with suppress(OSError):
                    worker.questions.send_bytes(total)
        ended = [worker for worker in self._workers if not worker.process.is_alive()]
        for worker in self._workers:
            worker.receive()
        return [self._remove_ended(worker) for worker in ended]

    def _gather(self) -> None:
        """Collects each worker's metrics. One too busy to answer keeps its last figures."""
        self._gathered_at = time.monotonic()
        for worker in self._workers:
            worker.ask()
        for worker in self._workers:
            left = self._gathered_at + _GATHER_SECONDS - time.monotonic()
            if worker.is_asked and wait([worker.reports], max(left, 0)):
                worker.receive()

    def _remove_ended(self, worker: _WorkerProcess) -> str:
        process = worker.process
        cause = worker.problem or f"process {process.pid} ended with status {process.exitcode}"
        self._ended_series = summed([], [self._ended_series, worker.series])
        self._pause = 0.0 if worker.banner else min(self._pause + 1, _LONGEST_PAUSE_SECONDS)
        self._start_at = time.monotonic() + self._pause
        self._workers.remove(worker)
        worker.close()
        return cause


def _listen(host: str, port: int) -> list[socket.socket]:
    """Opens the sockets that all workers share, so connections outlive any one worker."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    sockets: list[socket.socket] = []
    for family, address in dict.fromkeys((info[0], info[4]) for info in found):
        port = sockets[0].getsockname()[1] if sockets else port
        where = (address[0], port, *address[2:])
        sockets.append(socket.create_server(where, family=family, backlog=BACKLOG))
    return sockets


def summed(living: Iterable[bytes], departed: Iterable[bytes] = ()) -> bytes:
    """Adds up counters and histograms, dead workers' too, so that none ever falls.

    Gauges describe what all the workers share, so the highest is used.
    """
    headings: dict[bytes, bytes] = {}
    samples: dict[bytes, dict[bytes, float]] = {}
    for is_living, texts in ((True, living), (False, departed)):
        for family in (family for text in texts for family in (b"\n" + text).split(b"\n# HELP ")):
            if not family.strip():
                continue
            meaning, kind, *lines = family.strip().split(b"\n")
            name, is_gauge = meaning.partition(b" ")[0], kind.endswith(b" gauge")
            if is_gauge and not is_living and name != _OUTLIVES_ITS_WORKER:
                continue
            headings[name] = b"# HELP %s\n%s\n" % (meaning, kind)
            combine = sum if not is_gauge else min if name in _LOWEST_STANDS else max
            known = samples.setdefault(name, {})
            for line in lines:
                series, _, text = line.rpartition(b" ")
                value = float(text)
                known[series] = combine((known[series], value)) if series in known else value
    return b"".join(
        heading + b"".join(b"%s %r\n" % sample for sample in samples[name].items())
        for name, heading in headings.items()
    )
