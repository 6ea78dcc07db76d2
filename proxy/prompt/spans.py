"""Finding values in JSON text and replacing them in place.

Bodies are never decoded and encoded again: a change is a splice, so every other byte survives.
"""

import re
import threading
import time
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import msgspec

from proxy.prompt import irregular_json

Span = tuple[int, int]

MASK = "\ufdd0"
"""A noncharacter that stands in for a lone surrogate while a body is read."""

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_KEY = re.compile(rb'\s*+[{,]\s*+"(?:[^"\\]++|\\.)*+"\s*+:\s*+')
_OBJECT_END = re.compile(rb"\s*}\s*")
_BEFORE_ELEMENT = re.compile(rb"\s*[\[,]\s*")
_MODEL = re.compile(rb'"model"\s*:\s*"([\w.:/@-]{1,200})"')
_DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LONG_BYTES = 4 * 2**20
_PAUSE_PER_BYTE = 1e-9


class UnreadableError(ValueError):
    """The text is not JSON of the expected shape."""


class Splice(msgspec.Struct, frozen=True, gc=False):
    start: int
    end: int
    text: bytes


def pause_after(size: int) -> None:
    """Lets other requests run, after a call in C that went over this many bytes in a thread.

    Such a call holds the interpreter's lock. A request needs the lock dozens of times, and with
    no pause would wait out one such call each time.
    """
    if size > _LONG_BYTES and threading.current_thread() is not threading.main_thread():
        time.sleep(size * _PAUSE_PER_BYTE)


def members(data: bytes, span: Span | None = None) -> dict[str, Span]:
    """Where each value of a JSON object lies."""
    position, end = span or (0, len(data))
    try:
        values = _OBJECT.decode(memoryview(data)[position:end])
    except _DECODING_ERRORS as error:
        raise UnreadableError(str(error)) from error
    pause_after(end - position)
    spans = {}
    for name, value in values.items():
        key = _KEY.match(data, position)
        if key is None or not data.startswith(memoryview(value), key.end()):
            raise UnreadableError("an object repeats a key")
        position = key.end() + len(value)
        spans[name] = (key.end(), position)
    if spans and not _OBJECT_END.fullmatch(data, position, end):
        raise UnreadableError("an object repeats a key")
    return spans


def elements(data: bytes, span: Span) -> list[Span]:
    """Where each element of a JSON array lies."""
    position, end = span
    try:
        values = _ARRAY.decode(memoryview(data)[position:end])
    except _DECODING_ERRORS as error:
        raise UnreadableError(str(error)) from error
    pause_after(end - position)
    spans = []
    for value in values:
        start = _BEFORE_ELEMENT.match(data, position).end()  # type: ignore[union-attr]
        position = start + len(value)
        spans.append((start, position))
    return spans


def value_at(data: bytes, span: Span | None) -> Any:
    """The decoded value, or None where there is no span."""
    if span is None:
        return None
    try:
        value = msgspec.json.decode(memoryview(data)[span[0] : span[1]])
    except _DECODING_ERRORS as error:
        raise UnreadableError(str(error)) from error
    pause_after(span[1] - span[0])
    return value


def is_string(data: bytes, span: Span) -> bool:
    return data.startswith(b'"', span[0])


def readable(data: bytes) -> tuple[bytes, dict[str, Span]]:
    """A copy of a JSON object that the parser accepts, with the same offsets, and its members.

    The provider accepts lone surrogates and our parser does not, so they are masked in the copy.
    So is very deep nesting: one such value must not cost a conversation its recorded rewrites.
    """
    if irregular_json.has_too_many_values(data):
        raise UnreadableError(f"it has more than {irregular_json.MAX_VALUES:,} values")
    masks = [irregular_json.without_lone_surrogates, irregular_json.without_deep_values]
    while True:
        try:
            return data, members(data)
        except UnreadableError as error:
            is_deep = isinstance(error.__cause__, RecursionError)
            mask = (
                irregular_json.without_deep_values
                if is_deep
                else irregular_json.without_lone_surrogates
            )
            if mask not in masks:
                raise
        masks.remove(mask)
        data = mask(data)


def model_named_in(body: bytes) -> str:
    """A best guess, for booking a body that could not be read."""
    found = _MODEL.search(body)
    return found[1].decode() if found else ""


def set_member(parent: Span, existing: Span | None, name: str, value: bytes) -> Splice:
    """Replace a member's value, or append the member to an object that has others."""
    if existing is not None:
        return Splice(*existing, value)
    closing_brace = parent[1] - 1
    return Splice(closing_brace, closing_brace, b',"%s":%s' % (name.encode(), value))


def spliced(data: bytes, splices: Iterable[Splice]) -> bytes:
    view = memoryview(data)
    pieces: list[bytes | memoryview] = []
    position = 0
    for splice in sorted(splices, key=attrgetter("start", "end")):
        pieces += (view[position : splice.start], splice.text)
        position = splice.end
    if not pieces:
        return data
    pieces.append(view[position:])
    return b"".join(pieces)
