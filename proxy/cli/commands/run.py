"""`tokenthrift run`"""

import asyncio
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from proxy.cli.commands import serve
from proxy.cli.commands.options import checked_upstream
from proxy.upstream import DEFAULT_UPSTREAM
from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.cli.launch.gateway import GatewayOptions
    from proxy.cli.launch.supervisor import Supervisor

_CANNOT_RUN, _NOT_FOUND = 126, 127
_LOCATION_OPTIONS = ("host", "port", "data_dir", "database")


@click.command(
    "run", params=list(serve.command.params), context_settings={"allow_interspersed_args": False}
)
@click.argument("arguments", metavar="[--] COMMAND...", nargs=-1, required=True)
@click.pass_context
def command(context: click.Context, /, arguments: tuple[str, ...], **settings: Any) -> None:
    """Run an agent behind a gateway, and show what that saved.

    For example: tokenthrift run -- claude

    It uses the gateway at --host and --port, or starts one for as long as it is needed. The exit
    status is the command's.
    """
    from proxy.cli.launch.gateway import LOG_NAME, LaunchError
    from proxy.cli.launch.summary import run_summary
    from proxy.cli.launch.supervisor import Supervisor
    from proxy.reporting.display import counted

    # Left without a handler, a library's warnings would land on the command's screen.
    logging.getLogger().addHandler(logging.NullHandler())
    name = arguments[0]
    program = shutil.which(name)
    if not program:
        exists = os.sep in name and os.path.lexists(name)
        _say(f"{name}: {'not a program that can be run' if exists else 'command not found'}")
        context.exit(_CANNOT_RUN if exists else _NOT_FOUND)

    started_at = time.time()
    call_ids: set[str] = set()
    supervisor = Supervisor()
    try:
        options = _gateway_options(context, settings, _is_claude_code(name))
        status = asyncio.run(_launch(options, program, arguments, call_ids, supervisor))
    except LaunchError as error:
        raise click.ClickException(str(error)) from None
    if status is None:
        context.exit(_CANNOT_RUN)
    if supervisor.restarts:
        log = settings["data_dir"] / LOG_NAME
        _say(
            f"the gateway died, and was restarted {counted(supervisor.restarts, 'time')}. See {log}"
        )
    for line in run_summary(settings["data_dir"], settings["database"], call_ids, started_at):
        _say(line)
    context.exit(status)


async def _launch(
    options: "GatewayOptions",
    program: str,
    arguments: tuple[str, ...],
    call_ids: set[str],
    supervisor: "Supervisor",
) -> int | None:
    from proxy.cli.launch.addresses import url_of
    from proxy.cli.launch.environment import client_environment, run_child
    from proxy.cli.launch.gateway import gateway_for
    from proxy.cli.launch.run_proxy import run_proxy_for

    async with (
        gateway_for(options, _say, supervisor) as gateway,
        run_proxy_for(gateway, call_ids, supervisor) as url,
    ):
        gateways = [gateway, url_of(options.settings["host"], options.settings["port"])]
        _warn_of_overrides(gateway, arguments[0])
        try:
            environment = client_environment(os.environ, url, gateways)
            return await run_child(program, arguments, environment)
        except OSError as error:
            _say(f"{arguments[0]}: {error.strerror}")
            return None


def _warn_of_overrides(gateway: str, name: str) -> None:
    from proxy.cli.doctor.setup import Variables
    from proxy.cli.launch.overrides import ways_past_the_gateway
    from proxy.statusline import BASE_URL

    variables = Variables(os.environ, Path.home(), Path.cwd())
    warnings = list(ways_past_the_gateway(variables, [gateway]))
    for warning in warnings:
        _say(warning)
    if (file := variables[BASE_URL].file) and not warnings and _is_claude_code(name):
        _say(
            f"{BASE_URL} in {file} overrides this run's, and leads to the same gateway."
            " The saving will be in the status line and `tokenthrift report`, and not here."
        )


def _is_claude_code(name: str) -> bool:
    return Path(name).stem == "claude"


def _upstream_from_setup(port: int) -> str | None:
    """After `setup`, Claude Code's own base URL is known only as that gateway's upstream."""
    from proxy.cli.launch.gateway import LaunchError
    from proxy.cli.setup import SetupError, files

    try:
        record = files.read_record(files.settings_path())
    except SetupError as error:
        raise LaunchError(str(error)) from None
    return (
        record.serve["--upstream"] if record and record.serve.get("--port") == str(port) else None
    )


def _gateway_options(
    context: click.Context, settings: dict[str, Any], is_claude_code: bool
) -> "GatewayOptions":
    from proxy.cli.launch.gateway import GatewayOptions

    follows_setup = is_claude_code and not _is_given(context, "upstream")
    if follows_setup and (upstream := _upstream_from_setup(settings["port"])):
        settings["upstream"], base_url = upstream, None
    else:
        base_url = _base_url(context, settings)
    typed = tuple(
        option.opts[0]
        for option in serve.command.params
        if option.name not in _LOCATION_OPTIONS
        and context.get_parameter_source(option.name or "") == ParameterSource.COMMANDLINE
    )
    return GatewayOptions(settings, typed, _is_given(context, "port"), base_url)


def _base_url(context: click.Context, settings: dict[str, Any]) -> str | None:
    """The client's own base URL, if it has to become the gateway's upstream."""
    from proxy.cli.launch.addresses import endpoint, shown, url_of
    from proxy.statusline import BASE_URL

    value = os.environ.get(BASE_URL, "").strip()
    usual = (DEFAULT_UPSTREAM, url_of(settings["host"], settings["port"]))
    if not value or endpoint(value) in map(endpoint, usual):
        return None
    if _is_given(context, "upstream"):
        if value.rstrip("/").removesuffix("/v1") != settings["upstream"]:
            _say(f"the upstream that you gave takes the place of {BASE_URL}, {shown(value)}.")
        return None
    try:
        return checked_upstream(value)
    except click.BadParameter as error:
        raise click.ClickException(f"{BASE_URL} cannot be the upstream: {error.message}") from None


def _is_given(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) != ParameterSource.DEFAULT


def _say(line: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the exit status still counts.
        click.echo(f"tokenthrift: {printable(line)}", err=True)
