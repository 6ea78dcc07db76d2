"""Reading and writing server-sent events."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

BLANK_LINES = (b"\n\n", b"\n\r\n")
COMMENT = b": ping\n\n"
"""Bytes that every reader of a stream skips."""


class Event(NamedTuple):
    name: bytes
    data: bytes


class EventBuffer:
    """Regroups chunks that may end at any byte into runs of whole events, changing no byte."""

    def __init__(self) -> None:
        self.partial = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Returns the events that this chunk completes, or b"" if there are none."""
        if not self.partial and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(len(self.partial) - 2, 0)
        self.partial += chunk
        end = 0
        for blank_line in BLANK_LINES:
            if (found := self.partial.rfind(blank_line, searched)) >= 0:
                end = max(end, found + len(blank_line))
        events = bytes(self.partial[:end])
        del self.partial[:end]
        return events


def parse(events: bytes) -> Iterator[Event]:
    """Yields each event that has data, including a last one that was cut short."""
    name, data = b"", []
    for line in (*events.split(b"\n"), b""):
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" ").removesuffix(b"\r"))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
        elif line in (b"", b"\r"):
            if data:
                yield Event(name, b"\n".join(data))
            name, data = b"", []


def parse_containing(texts: Collection[bytes], events: bytes) -> Iterator[Event]:
    """`parse` for the few events whose data holds one of the texts. No other is taken apart."""
    spans = set()
    for text in texts:
        end = 0
        while (found := events.find(text, end)) >= 0:
            if (end := events.find(b"\n\n", found)) < 0:
                end = len(events)
            spans.add((events.rfind(b"\n\n", 0, found) + 1, end))
    for start, end in sorted(spans):
        for event in parse(events[start:end]):
            if any(text in event.data for text in texts):
                yield event


def pattern_for(*names: bytes) -> re.Pattern[bytes]:
    """A pattern that finds only these events: group 1 is the name, and 2 the first data line."""
    return re.compile(rb"event: ?(%b)\r?\n(?:data: ?([^\r\n]*))?" % b"|".join(names))


def frame(name: str, data: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)
