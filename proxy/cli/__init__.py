"""The `tokenthrift` command. A subcommand is the `command` of its module in `commands`."""

import importlib
from typing import Any

import click

from proxy.cli.console import escape_unencodable_output

COMMANDS = (
    "demo",
    "setup",
    "run",
    "serve",
    "statusline",
    "doctor",
    "report",
    "explain",
    "replay",
    "evaluate",
    "export",
    "handoff",
    "recall",
    "rules",
    "keys",
    "approve",
    "classify",
    "encode",
    "simulate",
    "database",
    "grafana",
)


class _LazyGroup(click.Group):
    """Imports a subcommand only when it is named, so none pays for another's start-up."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        escape_unencodable_output()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception:
            from proxy.cli.commands.shared import user_errors

            with user_errors():
                raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tokenthrift")
def main() -> None:
    """Cut what agents pay for Claude, and see by how much."""
