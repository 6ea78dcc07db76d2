"""The folder of evaluation data, which is kept outside the repository."""

import fnmatch
from pathlib import Path

import click

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.recording import Recording

CORPUS_AUTHORS = ("claude-code-entire-cli", "claude-code-git-sync")
DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

data_argument = click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path), default=DEFAULT_DATA
)


def authors(data: Path, only: str = "*") -> dict[str, list[Recording]]:
    """Each author's Claude Code sessions: raw transcripts, and the corpus's interactive ones."""
    paths = {folder.name: folder for folder in sorted((data / "transcripts").glob(f"{only}/"))}
    for source in fnmatch.filter(CORPUS_AUTHORS, only):
        paths[source] = data / "corpus" / "conversations" / f"{source}.jsonl.gz"
    found = {
        name: [each for each in read_recordings([path]).recordings if each.format != "codex"]
        for name, path in paths.items()
    }
    return {name: recordings for name, recordings in found.items() if recordings}
