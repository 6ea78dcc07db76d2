"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click

from proxy.upstream import DEFAULT_UPSTREAM

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8787
PORT = click.IntRange(0, 65535)
_Command = TypeVar("_Command", bound=Callable[..., Any])


def env_option(flag: str, *names: str, **settings: Any) -> Callable[[_Command], _Command]:
    """An option that a variable can also set: `--data-dir` by TOKENTHRIFT_DATA_DIR."""
    variable = "TOKENTHRIFT_" + flag.removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", True)
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


data_dir_option = env_option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path(click.get_app_dir("tokenthrift")),
    show_default="your application data folder",
    help="Where the ledger and the rewrite records are kept.",
)


def _check_database(_context: click.Context, _option: click.Parameter, url: str | None) -> str:
    if url and not url.strip().startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("give a URL such as postgresql://user@host/name")
    return (url or "").strip()


database_option = env_option(
    "--database",
    metavar="URL",
    callback=_check_database,
    help="A postgresql:// URL, to keep the ledger there instead of in the data folder.",
)


def ledger_options(command: _Command) -> _Command:
    """The two options that say where the ledger is."""
    return data_dir_option(database_option(command))


rules_option = env_option(
    "--rules",
    "rules_source",
    metavar="PRESET_OR_FILE",
    default="balanced",
    help="observe, lossless, balanced, aggressive, or a rules file.",
)


def checked_upstream(value: str) -> str:
    """Raises `click.BadParameter`."""
    try:
        url = urlsplit(value)
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or url.query or url.fragment or url.username:
        raise click.BadParameter(
            f"give a base URL such as {DEFAULT_UPSTREAM}, with no query and no credentials"
        )
    # Clients send /v1 themselves, and base URLs are often copied with it.
    return value.rstrip("/").removesuffix("/v1")


upstream_option = env_option(
    "--upstream",
    metavar="URL",
    default=DEFAULT_UPSTREAM,
    callback=lambda _context, _option, value: checked_upstream(value),
    help="The provider's base URL.",
)

until_option = click.option(
    "--until", metavar="WHEN", help="End there. A day or month is included whole."
)

context_option = click.option(
    "--context",
    "maps",
    is_flag=True,
    help="Add the compaction tax, and each project's tools, MCP servers and files.",
)
