"""A worker's side of `--workers`: the shared sockets, and its pipes to the supervisor."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

BACKLOG = 4096
"""Connections that can wait for a worker."""


@dataclass(frozen=True, slots=True)
class WorkerSockets:
    sockets: list[socket.socket]
    reports: "Connection"
    """It says here how its start went, and then gives its own series whenever it is asked."""
    questions: "Connection"
    """It asks here for everyone's series."""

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
