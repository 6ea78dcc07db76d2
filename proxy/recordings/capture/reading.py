"""Reading a capture file or a bundle."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from proxy.jsonl import LINE_ERRORS, Skip, Skipped, parse_line, read_lines
from proxy.recordings.capture.format import VERSION, Body, BundleHeader, Call, Header, Part, Record
from proxy.recordings.capture.parts import Parts

_Line = Header | BundleHeader | Part | Call | Record
_decode = msgspec.json.Decoder(_Line).decode
_LATEST_TIME = 2**35


class Captured(NamedTuple):
    call: Call
    parts: Parts


def read_file(path: Path, skip: Skip) -> Iterator[tuple[int, BundleHeader | Captured | Record]]:
    parts = Parts()
    for number, line in read_lines(path, skip):
        try:
            entry: _Line = parse_line(line, _decode)
            if isinstance(entry, Part):
                parts.add(entry)
            elif isinstance(entry, Call):
                _check(entry, parts)
        except LINE_ERRORS as error:
            skip(Skipped(str(path), number, str(error)))
            continue
        if isinstance(entry, Header | BundleHeader):
            if entry.version != VERSION:
                cause = f"format version {entry.version}; this tokenthrift reads version {VERSION}"
                skip(Skipped(str(path), number, cause))
                return
            parts = Parts()
        if isinstance(entry, Call):
            yield number, Captured(entry, parts)
        elif isinstance(entry, BundleHeader | Record):
            yield number, entry


def _check(call: Call, parts: Parts) -> None:
    if not 0 <= call.at < _LATEST_TIME:
        raise ValueError("`at` is not a time")
    bodies: list[Body] = [call.received, *(attempt.sent for attempt in call.attempts)]
    for body in bodies:
        parts.check([*body.before, *body.messages, *body.after])
    rules = (call.rules.effective, call.rules.classifier) if call.rules else ()
    parts.check(number for number in (call.reply, *rules) if number is not None)
