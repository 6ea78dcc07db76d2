"""Finding a gateway for a run, or starting one."""

import asyncio
import pickle
import sqlite3
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.cli.launch.addresses import endpoint, free_port, is_gateway, url_of
from proxy.cli.launch.daemon import PortLock
from proxy.cli.launch.supervisor import Supervisor

LOG_NAME = "run.log"

_START_SECONDS = 120
_STOP_SECONDS = 5
_POLL_SECONDS = 0.05
_MAX_LOG_BYTES = 10 * 2**20


class LaunchError(Exception):
    """There is no gateway for this run. The message says why."""


@dataclass(frozen=True, slots=True)
class GatewayOptions:
    settings: dict[str, Any]
    """The values of `serve`'s options."""
    typed: tuple[str, ...]
    """The flags on the command line that a running gateway would not obey."""
    port_is_chosen: bool
    base_url: str | None
    """The client's own, if no upstream is given to take its place."""


@asynccontextmanager
async def gateway_for(
    options: GatewayOptions, say: Callable[[str], None], supervisor: Supervisor | None = None
) -> AsyncIterator[str]:
    """Finds or starts a gateway, and yields its URL. Raises `LaunchError`."""

    def found(url: str) -> str:
        ignored = f" It keeps its own settings, and not {', '.join(options.typed)}."
        say(f"using the gateway at {url}.{ignored if options.typed else ''}")
        return url

    if options.base_url:
        async with _port_lock(endpoint(options.base_url)[1]):
            if await is_gateway(options.base_url):
                yield found(options.base_url)
                return

    settings = dict(options.settings)
    settings["upstream"] = options.base_url or settings["upstream"]
    settings["port"] = port = await _choose_port(options)
    url = url_of(settings["host"], port)
    if endpoint(settings["upstream"]) == endpoint(url):
        raise LaunchError(
            f"the upstream, {settings['upstream']}, is the gateway's own address. "
            "Fix: give --upstream the provider's URL"
        )
    async with _port_lock(port) as lock:
        if await is_gateway(url):
            yield found(url)
            return
        log = settings["data_dir"] / LOG_NAME
        daemon, log_start = _spawn(settings, log)
        daemons = [daemon]

        def restart() -> None:
            with suppress(LaunchError):
                daemons[:] = [_spawn(settings, log)[0]]

        try:
            await _until_up(daemon, url, log, log_start)
            origin = " (your ANTHROPIC_BASE_URL)" if options.base_url else ""
            say(f"started a gateway at {url}, to {settings['upstream']}{origin}. Its log: {log}")
            async with (supervisor or Supervisor()).watching(url, daemons, restart):
                yield url
        finally:
            await asyncio.to_thread(_stop_if_unused, daemons[-1], lock)


async def _choose_port(options: GatewayOptions) -> int:
    host, port = options.settings["host"], options.settings["port"]
    if port and not options.base_url:
        if options.port_is_chosen or (not options.typed and await is_gateway(url_of(host, port))):
            return int(port)
    elif not options.port_is_chosen:
        port = 0  # Where other runs look, it would lead their keys to this run's base URL.
    try:
        return free_port(host, port)
    except OSError as error:
        raise LaunchError(f"cannot listen on {host} ({error}). Fix: use another --host") from None


@asynccontextmanager
async def _port_lock(port: int) -> AsyncIterator[PortLock]:
    try:
        lock = PortLock(port)
        await asyncio.to_thread(lock.acquire_shared)
    except (OSError, sqlite3.Error) as error:
        raise LaunchError(f"cannot take the lock for port {port}: {error}") from None
    with closing(lock):
        yield lock


def _spawn(settings: dict[str, Any], log: Path) -> tuple["subprocess.Popen[bytes]", int]:
    """Starts the daemon in a session of its own, beyond the terminal's signals."""
    try:
        log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
            log.replace(f"{log}.1")
        with log.open("ab") as output:
            log_start = output.tell()
            daemon = subprocess.Popen(
                # -P, because the user's project may have a `proxy` of its own.
                [sys.executable, "-P", "-m", "proxy.cli.launch.daemon"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
    except OSError as error:
        problem = f"cannot write {log} ({error.strerror}). Fix: use another --data-dir"
        raise LaunchError(problem) from None
    assert daemon.stdin
    with daemon.stdin:
        pickle.dump(settings, daemon.stdin)
    return daemon, log_start


async def _until_up(daemon: "subprocess.Popen[bytes]", url: str, log: Path, log_start: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        has_ended = daemon.poll() is not None
        # It also ends when another run has just taken the port, and then that gateway will do.
        if await is_gateway(url):
            return
        if has_ended or time.monotonic() > deadline:
            said = (await asyncio.to_thread(log.read_bytes))[log_start:].decode(errors="replace")
            raise LaunchError(said.strip() or f"the gateway did not start. Its log: {log}")
        await asyncio.sleep(_POLL_SECONDS)


def _stop_if_unused(daemon: "subprocess.Popen[bytes]", lock: PortLock) -> None:
    """Stops the daemon unless another run needs it. It then stops after the last run."""
    if lock.try_exclusive():
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(_STOP_SECONDS)
    else:
        with suppress(sqlite3.OperationalError):
            lock.acquire_shared()  # The gateway may have taken it first, and be stopping now.
