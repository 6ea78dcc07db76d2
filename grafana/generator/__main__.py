from pathlib import Path

import click
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generator import budgets, cache, context, cost, routing


@click.command()
@click.argument(
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path(__file__).parents[1] / "dashboards",
)
def main(folder: Path) -> None:
    """Write each dashboard's JSON to FOLDER."""
    for module in (cost, cache, context, routing, budgets):
        dashboard = module.dashboard().build()
        text = JSONEncoder(sort_keys=True, indent=2).encode(dashboard)
        (folder / f"{dashboard.uid}.json").write_bytes(f"{text}\n".encode())


main()
