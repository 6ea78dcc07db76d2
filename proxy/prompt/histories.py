"""Recognising a conversation's old messages in one step, by the hash of their bytes."""

import re
from typing import NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from proxy.prompt.layout import Layout
from proxy.prompt.spans import Span, UnreadableError, elements, members
from proxy.sized_cache import SizedCache

_REMEMBERED_BYTES = 64 * 2**20
_EMPTY_LAYOUT_BYTES = 1000
_OPENING_BYTES = 4096
"""A history is filed under this much of its start. A shorter one is as quick to read again."""
_MESSAGES = re.compile(rb'"messages"\s*+:\s*+(?=\[)')
_STAND_IN = b"[{}"


class Recognised(NamedTuple):
    fields: dict[str, Span]
    history: Layout
    later_messages: list[Span]


class _History(NamedTuple):
    length: int
    digest: bytes
    layout: Layout


class Histories:
    """`owner` stands for a tenant and one of its sessions. No text is kept."""

    def __init__(self, most_other_bytes: int) -> None:
        self._most_other_bytes = most_other_bytes
        self._known: SizedCache[tuple[int, int], _History] = SizedCache(
            _REMEMBERED_BYTES, lambda known: _EMPTY_LAYOUT_BYTES + known.layout.kept_bytes
        )

    def remember(self, owner: int, body: bytes, span: Span, layout: Layout) -> None:
        """`span` runs from the array's bracket to the end of the layout's last message."""
        source = memoryview(body)[span[0] : span[1]]
        if len(source) >= _OPENING_BYTES:
            key = owner, xxh3_64_intdigest(source[:_OPENING_BYTES])
            self._known[key] = _History(len(source), xxh3_128_digest(source), layout)

    def recognise(self, owner: int, body: bytes) -> Recognised | None:
        """Parses only what lies around a known history. None means that all must be parsed."""
        if not (found := _MESSAGES.search(body)):
            return None
        view, start = memoryview(body), found.end()
        known = self._known.get((owner, xxh3_64_intdigest(view[start : start + _OPENING_BYTES])))
        if known is None or len(body) - known.length > self._most_other_bytes:
            return None
        end = start + known.length
        if xxh3_128_digest(view[start:end]) != known.digest:
            return None
        rest = b"".join((view[:start], _STAND_IN, view[end:]))
        try:
            fields = members(rest)
        except UnreadableError:
            return None
        if "messages" not in fields or fields["messages"][0] != start:
            return None  # The name was found inside some other value.
        cut = known.length - len(_STAND_IN)
        return Recognised(
            {
                name: (a + cut * (a > start), b + cut * (b > start))
                for name, (a, b) in fields.items()
            },
            known.layout,
            [(a + cut, b + cut) for a, b in elements(rest, fields["messages"])[1:]],
        )
