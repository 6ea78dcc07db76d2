"""Options that several commands share."""

from pathlib import Path
from urllib.parse import urlsplit

import click

from proxy.upstream import DEFAULT_UPSTREAM

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8787

data_dir_option = click.option(
    "--data-dir",
    envvar="TOKENTHRIFT_DATA_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path(click.get_app_dir("tokenthrift")),
    show_default="your application data folder",
    show_envvar=True,
    help="Where the ledger and the rewrite records are kept.",
)


def _check_database(_context: click.Context, _option: click.Parameter, url: str | None) -> str:
    if url and not url.strip().startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("give a URL such as postgresql://user@host/name")
    return (url or "").strip()


database_option = click.option(
    "--database",
    envvar="TOKENTHRIFT_DATABASE",
    metavar="URL",
    callback=_check_database,
    show_envvar=True,
    help="A postgresql:// URL, to keep the ledger there instead of in the data folder.",
)

rules_option = click.option(
    "--rules",
    "rules_source",
    envvar="TOKENTHRIFT_RULES",
    metavar="PRESET_OR_FILE",
    default="balanced",
    show_default=True,
    show_envvar=True,
    help="observe, lossless, balanced, aggressive, or a rules file.",
)


def _check_upstream(_context: click.Context, _option: click.Parameter, value: str) -> str:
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


upstream_option = click.option(
    "--upstream",
    envvar="TOKENTHRIFT_UPSTREAM",
    metavar="URL",
    default=DEFAULT_UPSTREAM,
    callback=_check_upstream,
    show_default=True,
    show_envvar=True,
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
