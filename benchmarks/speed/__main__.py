"""Times tokenthrift beside a bare relay, the LiteLLM proxy and Headroom, and compares their bills.

uv run python -m benchmarks.speed [DATA_FOLDER]
"""

from pathlib import Path

import click
import uvloop

from benchmarks.data import data_argument
from benchmarks.speed import bills, chart, isolation, profile, report, stages, systems, timing
from benchmarks.speed.targets import targets
from proxy.recordings.replay.reading import read_recordings


@click.command(help=__doc__)
@data_argument
@click.option("--only", type=click.Choice(["timing", "bills", "profile"]), help="Run one part.")
@click.option("--no-peers", is_flag=True, help="Only tokenthrift and the relay.")
@click.option(
    "--peers-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=lambda: Path.home() / ".cache/tokenthrift/peers",
    help="Where the peers are installed.  [default: ~/.cache/tokenthrift/peers]",
)
@click.option(
    "--per-source",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="Conversations of each source that are billed.",
)
@click.option("--chart", "picture", type=click.Path(dir_okay=False, path_type=Path), help="A PNG.")
def main(
    data: Path,
    only: str | None,
    no_peers: bool,
    peers_dir: Path,
    per_source: int,
    picture: Path | None,
) -> None:
    timed, billed = (
        [system for system in group if not (no_peers and system.peer)]
        for group in (systems.TIMED, systems.BILLED)
    )
    if not isolation.is_isolated():
        systems.install([*timed, *billed], peers_dir)
        isolation.run_again_isolated("--peers-dir", str(peers_dir))
    isolation.raise_loopback()
    corpus = read_recordings([data / "corpus" / "conversations"]).recordings
    if not corpus:
        raise click.ClickException(f"{data} has no conversations in corpus/conversations")
    missed = []
    if only in (None, "timing"):
        timings = uvloop.run(timing.measure(timed, corpus, peers_dir))
        report.print_tables(timings)
        if picture:
            chart.draw(timings, picture)
        missed = [target.measure for target in targets(timings) if not target.is_met]
    if only in (None, "profile"):
        uvloop.run(profile.print_profile(corpus, peers_dir))
        uvloop.run(stages.print_stages(corpus, peers_dir))
    if only in (None, "bills"):
        uvloop.run(bills.compare(billed, corpus, per_source, peers_dir))
    if missed:
        raise click.ClickException("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
