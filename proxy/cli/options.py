"""Options that several commands share."""

from pathlib import Path

import click

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8787
DEFAULT_UPSTREAM = "https://api.anthropic.com"

data_dir_option = click.option(
    "--data-dir",
    envvar="TOKENTHRIFT_DATA_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path(click.get_app_dir("tokenthrift")),
    show_default="your application data folder",
    show_envvar=True,
    help="Where the ledger and the rewrite records are kept.",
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
