"""Reads JSON Lines as people save them: with a BOM, in UTF-16, with CRLF or blank lines."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import TypeVar

import msgspec

MAX_LINE_CHARACTERS = 16_000_000

T = TypeVar("T")


def numbered_lines(stream: io.BufferedIOBase) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each as soon as it arrives. An overlong one is cut short."""
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    wide = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(buffered, "utf-16" if wide else "utf-8", errors="replace")  # type: ignore[type-var]
    number = 0
    while line := text.readline(MAX_LINE_CHARACTERS + 1):
        number += 1
        rest = line
        while len(rest) > MAX_LINE_CHARACTERS and not rest.endswith("\n"):
            rest = text.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) <= MAX_LINE_CHARACTERS:
            line = line.removeprefix("\ufeff").strip()
        if line:
            yield number, line


def decode_line(line: str, shape: type[T]) -> T:
    """Decodes one line as `shape`. Raises `ValueError` with the cause."""
    if len(line) > MAX_LINE_CHARACTERS:
        raise ValueError(f"a line may hold at most {MAX_LINE_CHARACTERS:,} characters")
    try:
        # Unlike msgspec, json accepts the half of a surrogate pair that a cut text can end in.
        return msgspec.convert(json.loads(line), shape)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} (column {error.colno})") from None
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
