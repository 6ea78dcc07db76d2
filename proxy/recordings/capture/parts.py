"""Cutting text into parts that are stored once, and putting it together again."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

import msgspec
from xxhash import xxh3_128_digest

from proxy.prompt.spans import elements, readable
from proxy.recordings.capture.format import Body, Part

MAX_TEXT_BYTES = 256 * 2**20

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_SHORTEST_SHARED = 80


class Packer:
    """Writes each distinct part once. Long strings are parts, so moving a marker adds little."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._numbers: dict[tuple[bool, bytes], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def line(self, entry: msgspec.Struct) -> None:
        self._write(msgspec.json.encode(entry) + b"\n")

    def body(self, body: bytes) -> Body:
        """Stores a Messages request as parts. Raises `ValueError` for any other body."""
        data, fields = readable(body)
        spans = elements(data, fields["messages"]) if "messages" in fields else []
        if not spans:
            raise ValueError("no messages")
        commas = [data.index(b",", end) for _, end in spans[:-1]]
        first, last = spans[0][0], spans[-1][1]
        messages = zip([first, *(comma + 1 for comma in commas)], [*commas, last], strict=True)
        edges = sorted(edge for name in ("tools", "system") for edge in fields.get(name, ()))

        def cut(start: int, end: int) -> list[int]:
            inner = [edge for edge in edges if start < edge < end]
            return [self.part(body[a:b]) for a, b in pairwise([start, *inner, end])]

        before = cut(0, first)
        return Body(before, [self.part(body[a:b]) for a, b in messages], cut(last, len(body)))

    def part(self, json: bytes, is_whole: bool = False) -> int:
        key = is_whole, xxh3_128_digest(json)
        if key not in self._numbers:
            pieces: list[str | int] = []
            position = 0
            for string in () if is_whole else _STRING.finditer(json):
                if len(string[0]) >= _SHORTEST_SHARED:
                    pieces += [json[position : string.start()].decode(), self.part(string[0], True)]
                    position = string.end()
            pieces.append(json[position:].decode())
            self.line(Part(len(self._numbers), pieces))
            self._numbers[key] = len(self._numbers)
        return self._numbers[key]


class Parts:
    """The parts read from one file. Raises `ValueError` where the file is damaged."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[bytes]] = {}
        self._sizes: dict[int, int] = {}

    def add(self, part: Part) -> None:
        pieces = [p.encode() if isinstance(p, str) else self._whole(p) for p in part.pieces]
        self._pieces[part.number], self._sizes[part.number] = pieces, sum(map(len, pieces))

    def check(self, numbers: Iterable[int]) -> None:
        try:
            size = sum(map(self._sizes.__getitem__, numbers))
        except KeyError as error:
            raise ValueError(f"part {error} is missing") from None
        if size > MAX_TEXT_BYTES:
            raise ValueError("a request of over 256 MiB")

    def text(self, *numbers: int) -> bytes:
        return b"".join(piece for number in numbers for piece in self._pieces[number])

    def body(self, body: Body) -> bytes:
        messages = b",".join(map(self.text, body.messages))
        return self.text(*body.before) + messages + self.text(*body.after)

    def settings(self, body: Body) -> bytes:
        """The request with no messages."""
        return self.text(*body.before, *body.after)

    def _whole(self, number: int) -> bytes:
        if len(pieces := self._pieces.get(number, [])) != 1:
            raise ValueError(f"part {number} is missing")
        return pieces[0]
