"""`tokenthrift grafana`"""

from pathlib import Path

import click

import grafana
from routing_rules.errors import printable

_SHIPPED = Path(grafana.__file__).parent
_SUFFIXES = (".json", ".yaml", ".yml")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="grafana")
@click.option("--force", is_flag=True, help="Also replace the files that differ, edits and all.")
def command(folder: Path, force: bool) -> None:
    """Write out the Grafana dashboards, the Prometheus rules and a compose file.

    FOLDER is ./grafana unless you name another. A file there that differs is kept.
    """
    sources = sorted(path for path in _SHIPPED.rglob("*") if path.suffix in _SUFFIXES)
    kept = []
    for source in sources:
        target, content = folder / source.relative_to(_SHIPPED), source.read_bytes()
        try:
            if force or not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
            elif target.read_bytes() != content:
                kept.append(f"  {printable(str(target))}")
        except OSError as error:
            problem = f"cannot write {target}: {error.strerror}"
            raise click.ClickException(printable(problem)) from None
    click.echo(printable(f"{folder} now has {len(sources) - len(kept)} files of this version."))
    if kept:
        problem = "these files differ from this version's, and were kept. --force replaces them."
        raise click.ClickException("\n".join((problem, *kept)))
    click.echo(
        "Import dashboards/ into Grafana. For exact totals, add prometheus/recording.yml to"
        " Prometheus's rule_files."
    )
