"""Finds the recordings in files and folders, telling formats apart by their content."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Raw

from proxy.jsonl import LINE_ERRORS, Skip, Skipped, parse_line, read_lines
from proxy.ledger.period import Period
from proxy.recordings.replay.formats import capture, codex, samples, transcript
from proxy.recordings.replay.recording import Exchange, Format, Recording

_LINES_TO_DETECT = 50
_SIGNS: tuple[tuple[Format, set[str]], ...] = (
    ("transcript", {"type", "uuid", "parentUuid"}),
    ("transcript", {"type", "sessionId"}),
    ("transcript", {"type", "leafUuid"}),
    ("transcript", {"type", "messageId", "snapshot"}),
    ("codex", {"type", "payload"}),
    ("conversation", {"id", "messages"}),
)


@dataclass(slots=True)
class Library:
    recordings: list[Recording] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    shadowed_traces: int = 0
    """Timing traces left out because the same session is there as a conversation."""
    left_out: Counter[str] = field(default_factory=Counter)
    """What the files show to have happened, and replay cannot play."""

    def leave_out(self, recorded: Format, why: str) -> None:
        requests = sum(len(each.times) for each in self.recordings if each.format == recorded)
        self.recordings = [each for each in self.recordings if each.format != recorded]
        self.left_out += Counter({why: requests})


def read_recordings(
    paths: Iterable[Path],
    period: Period | None = None,
    track: Callable[[Sequence[Path]], Iterable[Path]] = iter,
) -> Library:
    """`period` picks the requests of dated recordings. `track` can show progress."""
    library = Library()
    skip = library.skipped.append
    files: dict[Format, list[Path]] = defaultdict(list)
    for path, named in _files(paths, skip):
        if detected := _detect(path, named, skip):
            files[detected].append(path)
        elif not named and ".jsonl" in path.name.lower() and path.name != samples.MANIFEST:
            library.left_out["JSON Lines files with no recording of a known format"] += 1
    for recording in (
        *transcript.read(files["transcript"], skip, library.left_out, track),
        *codex.read(files["codex"], skip, library.left_out),
        *capture.read(files["capture"], skip),
    ):
        if (part := _during(period or Period(), recording)).times:
            library.recordings.append(part)
    conversations = _by_id(samples.read_conversations, files["conversation"], skip)
    traces = _by_id(samples.read_traces, files["timing"], skip)
    library.recordings += conversations.values()
    library.recordings += [trace for name, trace in traces.items() if name not in conversations]
    library.shadowed_traces = len(traces.keys() & conversations.keys())
    library.skipped = list(dict.fromkeys(library.skipped))
    return library


def _files(paths: Iterable[Path], skip: Skip) -> Iterator[tuple[Path, bool]]:
    """Each file once, and whether the user named it."""

    def unlisted(error: OSError) -> None:
        skip(Skipped(str(error.filename), 0, f"cannot be listed: {error.strerror}"))

    seen = set()
    for root in paths:
        found = [root]
        if root.is_dir():
            walk = os.walk(root, onerror=unlisted)
            found = sorted(Path(folder, name) for folder, _, names in walk for name in names)
        for path in found:
            if not path.is_file():
                if path == root:
                    skip(Skipped(str(path), 0, "not a regular file or a folder"))
            elif path.resolve() not in seen:
                seen.add(path.resolve())
                yield path, path == root


def _detect(path: Path, named: bool, skip: Skip) -> Format | None:
    faults: list[Skipped] = []
    objects = 0
    opening = islice(read_lines(path, faults.append), _LINES_TO_DETECT)
    for number, line in opening:
        try:
            fields = parse_line(line, _decode_object)
        except LINE_ERRORS as error:
            faults.append(Skipped(str(path), number, str(error)))
            continue
        objects += 1
        if detected := _format_of(fields):
            return detected
    # Folders hold other files too. Those are no fault, unless they look like damaged recordings.
    if named or (faults and not objects and ".jsonl" in path.name.lower()):
        first = faults[0] if faults else Skipped(str(path), 1, "" if objects else "it is empty")
        cause = "not a transcript, rollout, capture, conversation or timing file in JSON Lines"
        skip(replace(first, cause=f"{cause}: {first.cause}" if first.cause else cause))
    return None


_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


def _format_of(fields: dict[str, Raw]) -> Format | None:
    if bytes(fields.get("type", b"")) in (b'"tokenthrift-capture"', b'"tokenthrift-bundle"'):
        return "capture"
    # A manifest has `requests` too, as a number.
    if "id" in fields and bytes(fields.get("requests", b"")).startswith(b"["):
        return "timing"
    return next((name for name, keys in _SIGNS if keys <= fields.keys()), None)


def _by_id(
    read: Callable[[Path, Skip], Iterator[tuple[int, Recording]]], paths: list[Path], skip: Skip
) -> dict[str, Recording]:
    recordings: dict[str, Recording] = {}
    for path in paths:
        for number, recording in read(path, skip):
            if recordings.setdefault(recording.id, recording) is not recording:
                skip(Skipped(str(path), number, f"`{recording.id}` has been read already"))
    return recordings


def _during(period: Period, recording: Recording) -> Recording:
    first = 0 if period.since is None else bisect_left(recording.times, period.since)
    end = None if period.until is None else bisect_left(recording.times, period.until)
    exchanges = partial(_between, recording, first, end)
    return replace(recording, times=recording.times[first:end], exchanges=exchanges)


def _between(recording: Recording, first: int, end: int | None) -> Iterator[Exchange]:
    return islice(recording.exchanges(), first, end)
