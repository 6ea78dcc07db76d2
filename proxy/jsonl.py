"""JSON Lines files, gzipped or not, in the encodings that editors save them in."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec


@dataclass(frozen=True, slots=True)
class Skipped:
    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


T = TypeVar("T")
Skip = Callable[[Skipped], None]

MAX_LINE_CHARACTERS = 256 * 2**20
LINE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)

_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f]..))",
    re.IGNORECASE,
)


def read_lines(path: Path, skip: Skip) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, as UTF-8, with its number. A damaged file ends early."""
    number = 0
    try:
        with ExitStack() as stack:
            text = _open(path, stack)
            while line := text.readline(MAX_LINE_CHARACTERS):
                number += 1
                if len(line) == MAX_LINE_CHARACTERS:
                    skip(Skipped(str(path), number, "a line of over 256 MiB ends the file"))
                    return
                # Files joined with `cat` have a byte order mark in the middle.
                if line := line.strip().lstrip("\ufeff"):
                    yield number, line.encode(errors="surrogateescape")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        skip(Skipped(str(path), number + 1, f"cannot be read from here on: {error}"))


def parse_lines(path: Path, parse: Callable[[bytes], T], skip: Skip) -> Iterator[tuple[int, T]]:
    for number, line in read_lines(path, skip):
        try:
            yield number, parse_line(line, parse)
        except LINE_ERRORS as error:
            skip(Skipped(str(path), number, str(error)))


def ignore(_: Skipped) -> None:
    """A `Skip` that reports nothing, for a second pass over a file."""


def parse_line(line: bytes, parse: Callable[[bytes], T]) -> T:
    try:
        line.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 (byte {error.start})") from None
    try:
        return parse(line)
    except msgspec.DecodeError:
        # Clients cut long output in the middle of an emoji. The API takes no half of one.
        return parse(_ESCAPE.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], line))


def _open(path: Path, stack: ExitStack) -> IO[str]:
    stream = stack.enter_context(path.open("rb"))
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = cast(io.BufferedReader, stack.enter_context(gzip.GzipFile(fileobj=stream)))
    encoding = _encoding(stream.peek(4)[:4])
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    return stack.enter_context(io.TextIOWrapper(stream, encoding, errors))


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return {b"{\0": "utf-16-le", b"\0{": "utf-16-be"}.get(start[:2], "utf-8")
