"""Starting a run's gateway again when it dies."""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from proxy.cli.launch.addresses import is_gateway

_POLL_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10
_WAIT_SECONDS = 30


class Supervisor:
    """It prints nothing, because the screen is the command's. `restarts` is for the summary."""

    def __init__(self) -> None:
        self.restarts = 0
        self._url = ""

    @asynccontextmanager
    async def watching(
        self, url: str, daemons: "list[subprocess.Popen[bytes]]", start: Callable[[], None]
    ) -> AsyncIterator[None]:
        """`start` puts a new process at the end of `daemons`."""
        self._url = url
        watcher = asyncio.create_task(self._watch(daemons, start))
        try:
            yield
        finally:
            watcher.cancel()

    async def until_back(self) -> bool:
        """Waits for a gateway that does not answer. One that another started is not waited for."""
        if self._url:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    while not await is_gateway(self._url):  # noqa: ASYNC110
                        await asyncio.sleep(_POLL_SECONDS)
                    return True
        return False

    async def _watch(
        self, daemons: "list[subprocess.Popen[bytes]]", start: Callable[[], None]
    ) -> None:
        pause, started_at = _POLL_SECONDS, time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if daemons[-1].poll() is None:
                continue
            # One that cannot start, as after a bad edit to its rules, is tried less and less often.
            has_lasted = time.monotonic() - started_at > _LONGEST_PAUSE_SECONDS
            pause = _POLL_SECONDS if has_lasted else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)
            started_at = time.monotonic()
            if not await is_gateway(self._url):  # Another run may have taken the port.
                self.restarts += 1
                start()
