"""Storing handoffs beside the captures, for `recall`. They expire with their conversations."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from proxy.jsonl import Skipped
from proxy.recordings.capture.archive import Archive
from proxy.recordings.capture.retention import day_of
from proxy.recordings.handoff.state import VERSION, Handoff


class _StoredHandoff(msgspec.Struct):
    days: int
    handoff: Handoff


def save_handoff(archive: Archive, handoff: Handoff) -> None:
    """Stores a handoff, replacing that day's for the same conversation. Raises `OSError`."""
    name = re.sub(r"\W", "", handoff.conversation)
    descriptor, partial = tempfile.mkstemp(".part", ".", archive.folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.encode(_StoredHandoff(archive.days, handoff)) + b"\n")
        Path(partial).replace(archive.folder / f"{day_of(handoff.at)}-handoff-{name}.json")
    finally:
        Path(partial).unlink(missing_ok=True)


def stored_handoffs(archive: Archive) -> Iterator[Handoff]:
    for path, _ in archive.files:
        if path.suffix == ".json":
            try:
                handoff = msgspec.json.decode(path.read_bytes(), type=_StoredHandoff).handoff
                if handoff.version != VERSION:
                    raise ValueError(f"handoff version {handoff.version} is not known")
                yield handoff
            except (OSError, ValueError) as error:
                archive.skipped.setdefault(Skipped(str(path), 1, str(error)))
