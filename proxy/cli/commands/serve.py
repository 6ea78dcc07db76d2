"""`tokenthrift serve`. No option takes a secret as its value."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import click

from proxy.cli.commands.options import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    PORT,
    env_option,
    ledger_options,
    rules_option,
    upstream_option,
)
from proxy.cli.commands.shared import user_errors
from proxy.limits import DEFAULT_TIMEOUTS, Timeouts
from proxy.recordings.capture import DEFAULT_DAYS, MAX_DAYS

if TYPE_CHECKING:
    from proxy.server.app import Server, Settings
    from proxy.server.workers import WorkerSockets

_MIN_TIMEOUT, _MAX_TIMEOUT = 0.1, 86_400
_TIMEOUT_HELP = {
    "client": "How long a client may stall, in sending or in reading, or sit idle.",
    "upstream": "How long upstream may take to begin a reply.",
    "stream": "How long upstream's stream may be silent.",
    "drain": "How long open requests may go on after SIGTERM.",
}


_SWITCH_SECONDS = 0.0005
"""While a thread reads a large body, each system call of every other request waits this long."""


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `access`."""

    @env_option(
        "--access",
        "mode",
        type=click.Choice(["keys", "pass-through"], case_sensitive=False),
        show_default="keys if there is a provider key",
        help="Whether clients use keys from `tokenthrift keys`, or their own provider keys.",
    )
    @env_option(
        "--provider-key-file",
        metavar="FILE",
        help="Holds the key to send upstream. Or set TOKENTHRIFT_PROVIDER_KEY.",
    )
    @env_option(
        "--admin-token-file",
        metavar="FILE",
        help="Holds the token for the page and the metrics. Or set TOKENTHRIFT_ADMIN_TOKEN.",
    )
    @env_option(
        "--allow-host",
        metavar="NAME",
        multiple=True,
        help="A name that clients call the gateway by, besides localhost. Repeat it for more.",
    )
    @wraps(command)
    def with_access(
        mode: Any,
        provider_key_file: str | None,
        admin_token_file: str | None,
        allow_host: tuple[str, ...],
        **others: Any,
    ) -> None:
        from proxy.server.access.middleware import host_name
        from proxy.server.access.settings import ADMIN_TOKEN, PROVIDER_KEY, Access, AccessError
        from routing_rules.providers import Secret

        def secret(variable: str, file: str | None) -> Secret | None:
            is_set = bool(os.environ.get(variable, "").strip())
            if is_set and file:
                raise click.UsageError(f"{variable} is set, and so is its file. Give only one.")
            return Secret(file=file) if file else Secret(env=variable) if is_set else None

        names = [name.strip() for given in allow_host for name in given.split(",")]
        access = Access(
            mode,
            secret(PROVIDER_KEY, provider_key_file),
            secret(ADMIN_TOKEN, admin_token_file),
            tuple(host_name(name.rpartition("://")[2].rstrip("/")) for name in names if name),
        )
        with user_errors(AccessError):
            access.check(others["host"])
            command(access=access, **others)

    return with_access


def timeout_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `timeouts`."""

    @wraps(command)
    def with_timeouts(**others: Any) -> None:
        timeouts = Timeouts(**{name: others.pop(f"{name}_timeout") for name in _TIMEOUT_HELP})
        command(timeouts=timeouts, **others)

    decorated: Callable[..., None] = with_timeouts
    for name, text in reversed(_TIMEOUT_HELP.items()):
        decorated = env_option(
            f"--{name}-timeout",
            type=float,
            callback=_check_timeout,
            metavar="SECONDS",
            default=getattr(DEFAULT_TIMEOUTS, name),
            help=text,
        )(decorated)
    return decorated


def _check_timeout(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not _MIN_TIMEOUT <= seconds <= _MAX_TIMEOUT:  # Unlike `FloatRange`, this refuses NaN.
        raise click.BadParameter(f"must be from {_MIN_TIMEOUT} to {_MAX_TIMEOUT} seconds")
    return seconds


@click.command("serve")
@env_option("--host", default=DEFAULT_HOST, help="The address to listen on.")
@env_option("--port", type=PORT, default=DEFAULT_PORT, help="0 picks a free one.")
@upstream_option
@rules_option
@ledger_options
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
def command(rules_source: str, workers: int, log_format: str, **options: Any) -> None:
    """Run the gateway."""
    from proxy.server.app import Settings
    from proxy.server.logs import configure_logs
    from proxy.server.open_files import raise_descriptor_limit

    configure_logs(log_format)
    raise_descriptor_limit()
    settings = Settings(rules=rules_source, **options)
    try:
        if workers == 1:
            _run(_serve(settings))
        else:
            _supervise(settings, workers, log_format)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        address = f"{settings.host}:{settings.port}"
        problem = f"cannot listen on {address} ({cause}). Fix: use another --host or --port"
        raise click.ClickException(problem) from None


def _supervise(settings: "Settings", count: int, log_format: str) -> None:
    from proxy.server.workers import Supervisor, WorkerError

    work = partial(_work, settings, log_format)
    with user_errors(WorkerError):
        drain = settings.timeouts.drain
        Supervisor(work, count, settings.host, settings.port, drain).run(click.echo)


def _work(settings: "Settings", log_format: str, worker: "WorkerSockets") -> None:
    from proxy.http import NetworkSettingError
    from proxy.server.access.settings import AccessError
    from proxy.server.logs import configure_logs
    from proxy.storage.base import StorageError
    from routing_rules.loader import RulesError

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor gets it too, and passes it on.
    configure_logs(log_format)
    try:
        _run(_serve(settings, worker))
    except (AccessError, NetworkSettingError, RulesError, StorageError) as error:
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

    from proxy.collector import collect_rarely
    from proxy.server.app import serving
    from proxy.server.logs import log_call

    stop = asyncio.Event()
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with serving(settings, on_record=log_call, seat=worker) as server:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # What start-up made is never garbage, so collections need not walk it.
        banner = _banner(settings, server)
        if worker:
            worker.start_reporting(banner, lambda: server.metrics.render()[0], stop.set)
        else:
            click.echo(banner)
        with collect_rarely():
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
