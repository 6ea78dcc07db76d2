"""The folder of evaluation data, which is kept outside the repository."""

from pathlib import Path

import click

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

data_argument = click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path), default=DEFAULT_DATA
)
