"""`tokenthrift serve`"""

import asyncio
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy.cli.commands.options import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    data_dir_option,
    database_option,
    env_option,
    rules_option,
    upstream_option,
)
from proxy.cli.commands.serve_options import access_options, timeout_options
from proxy.cli.commands.shared import user_errors
from proxy.limits import Timeouts
from proxy.recordings.capture import DEFAULT_DAYS, MAX_DAYS

if TYPE_CHECKING:
    from proxy.server.access.settings import Access
    from proxy.server.app import Server, Settings
    from proxy.server.workers import WorkerSockets

_SWITCH_SECONDS = 0.0005
"""While a thread reads a large body, each system call of every other request waits this long."""


@click.command("serve")
@env_option("--host", default=DEFAULT_HOST, help="The address to listen on.")
@env_option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 picks a free one."
)
@upstream_option
@rules_option
@data_dir_option
@database_option
@env_option(
    "--workers",
    type=click.IntRange(1, 64),
    default=1,
    help="Processes to serve with. Each uses up to one core.",
)
@env_option(
    "--capture",
    is_flag=True,
    help="Keep requests, prompt text included, under the data folder, for `replay`, `export`,"
    " `handoff` and `recall`.",
)
@env_option(
    "--capture-days",
    type=click.IntRange(1, MAX_DAYS),
    default=DEFAULT_DAYS,
    help="How long captured requests are kept.",
)
@env_option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="Of the line that each call writes to standard error.",
)
@timeout_options
@access_options
@user_errors()
def command(
    host: str,
    port: int,
    upstream: str,
    rules_source: str,
    data_dir: Path,
    database: str,
    workers: int,
    capture: bool,
    capture_days: int,
    log_format: str,
    access: "Access",
    timeouts: Timeouts,
) -> None:
    """Run the gateway."""
    from proxy.server.app import Settings
    from proxy.server.logs import configure_logs

    configure_logs(log_format)
    settings = Settings(
        upstream,
        data_dir,
        rules_source,
        host,
        port,
        capture,
        database,
        access,
        timeouts,
        capture_days=capture_days,
    )
    try:
        if workers == 1:
            _run(_serve(settings))
        else:
            _supervise(settings, workers, log_format)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        problem = f"cannot listen on {host}:{port} ({cause}). Fix: use another --host or --port"
        raise click.ClickException(problem) from None


def _supervise(settings: "Settings", count: int, log_format: str) -> None:
    from proxy.server.workers import Supervisor, WorkerError

    work = partial(_work, settings, log_format)
    with user_errors(WorkerError):
        drain = settings.timeouts.drain
        Supervisor(work, count, settings.host, settings.port, drain).run(click.echo)


def _work(settings: "Settings", log_format: str, worker: "WorkerSockets") -> None:
    from proxy.server.access.settings import AccessError
    from proxy.server.logs import configure_logs
    from proxy.storage.base import StorageError
    from routing_rules.loader import RulesError

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor gets it too, and passes it on.
    configure_logs(log_format)
    try:
        _run(_serve(settings, worker))
    except (AccessError, RulesError, StorageError) as error:
        worker.fail(str(error))


def _run(main: Coroutine[Any, Any, None]) -> None:
    with suppress(KeyboardInterrupt):
        if sys.platform == "win32":
            asyncio.run(main)
        else:
            import uvloop

            uvloop.run(main)


async def _serve(settings: "Settings", worker: "WorkerSockets | None" = None) -> None:
    import gc

    from proxy.server.app import serving
    from proxy.server.logs import log_call

    stop = asyncio.Event()
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with serving(settings, on_record=log_call, seat=worker) as server:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # What start-up made is never garbage, so collections need not walk it.
        if worker:
            worker.start_reporting(
                _banner(settings, server), lambda: server.metrics.render()[0], stop.set
            )
        else:
            click.echo(_banner(settings, server))
        await stop.wait()


def _banner(settings: "Settings", server: "Server") -> str:
    ruleset = server.rules()
    lines = [
        f"tokenthrift is listening on {server.url}",
        f"  upstream  {settings.upstream}",
        f"  rules     {ruleset.name} (revision {ruleset.revision})",
        f"  data      {server.store.database.place if settings.database else settings.data_dir}",
        f"Point an agent at it: export ANTHROPIC_BASE_URL={server.url}",
    ]
    keepalive = ruleset.rules.cache.keepalive
    if keepalive.enabled and not ruleset.rules.observe:
        lines.append(
            "The gateway spends a little while you are idle, to keep prompt caches alive: at most "
            f"${keepalive.max_usd:g} per pause and model.\n"
            "To stop that, set `cache: {keepalive: {enabled: false}}` in a rules file."
        )
    if settings.capture:
        folder, days = settings.data_dir / "captures", settings.capture_days
        lines.append(f"Capture is on: prompts are written to {folder}. Days kept: {days}.")
    if settings.access.uses_keys:
        lines.append("Clients need a key from `tokenthrift keys create`.")
    return "\n".join(lines)
