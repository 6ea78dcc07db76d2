from pathlib import Path

import click
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generator import cache, context, cost, routing


@click.command()
@click.argument(
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path(__file__).parents[1] / "dashboards",
)
def main(folder: Path) -> None:
    """Write each dashboard's JSON to FOLDER."""
    for builder in (cost.dashboard(), cache.dashboard(), context.dashboard(), routing.dashboard()):
        dashboard = builder.build()
        text = JSONEncoder(sort_keys=True, indent=2).encode(dashboard)
        (folder / f"{dashboard.uid}.json").write_bytes(f"{text}\n".encode())


main()
