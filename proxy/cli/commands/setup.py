"""`tokenthrift setup`"""

from pathlib import Path

import click
from click.core import ParameterSource

from proxy.cli.commands.options import (
    DEFAULT_PORT,
    data_dir_option,
    env_option,
    rules_option,
    upstream_option,
)
from proxy.cli.commands.shared import user_errors
from routing_rules.errors import printable


@click.group()
def command() -> None:
    """Switch the gateway on for a client, once."""


@command.command()
@click.option("--undo", is_flag=True, help="Put back what was there, and remove the service.")
@click.option("--no-service", is_flag=True, help="Install no service. You run the gateway.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@env_option("--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, help="The gateway's.")
@upstream_option
@rules_option
@data_dir_option
@click.pass_context
def claude(
    context: click.Context, /, undo: bool, no_service: bool, yes: bool, **options: object
) -> None:
    """Point Claude Code at the gateway, and keep the gateway running.

    It shows what it will change and asks. It then edits `env` and `statusLine` in Claude Code's
    settings.json, and installs a systemd or launchd user service. Run it again to change an
    option: the others keep their values.
    """
    from proxy.cli.setup import SetupError
    from proxy.cli.setup.claude import ClaudeSetup

    def confirm() -> None:
        if not yes:
            click.confirm("Go ahead?", abort=True)

    flags, given = {}, {}
    for option in context.command.params:
        if (name := option.name or "") in options:
            value, flag = options[name], option.opts[0]
            flags[flag] = str(value.absolute() if isinstance(value, Path) else value)
            if context.get_parameter_source(name) != ParameterSource.DEFAULT:
                given[flag] = flags[flag]
    with user_errors(SetupError):
        setup = ClaudeSetup(lambda line: click.echo(printable(line)), confirm)
        if undo:
            setup.undo()
        else:
            setup.switch_on(flags, given, with_service=not no_service)
