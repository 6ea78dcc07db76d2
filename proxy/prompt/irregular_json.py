"""JSON that is valid, but that a parser rejects or would take too long over.

A parser in C holds the interpreter's lock, and so stalls every request, even from a thread. All
that is here works in short steps.
"""

import re
from collections.abc import Iterator

MAX_VALUES = 1_000_000
"""Each takes a token at least, so a prompt with more fits no context window."""
MAX_DEPTH = 200

_STEP = 2**18
_SURROGATE_ESCAPES = re.compile(
    rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_LONGEST_ESCAPE = 12
_PART_OF_A_STRING = re.compile(rb'(?:[^"\\]{1,1024}+|\\.){0,1024}+', re.DOTALL)
_BRACKETS = re.compile(rb"[\[{]+|[\]}]+")


def has_too_many_values(data: bytes) -> bool:
    if len(data) <= MAX_VALUES:
        return False
    steps = ((start, start + _STEP) for start in range(0, len(data), _STEP))
    # Most large bodies are cleared without telling strings from the rest.
    return _exceed(data, steps) and _exceed(data, _between_strings(data))


def without_lone_surrogates(data: bytes) -> bytes:
    """A copy of the same length, with U+FDD0 in the place of each."""
    masked, position = bytearray(data), 0
    while position < len(data):
        start, position = position, position + _STEP
        end = position
        for escape in _SURROGATE_ESCAPES.finditer(data, start, end + _LONGEST_ESCAPE):
            if escape.start() >= end:
                break
            position = max(position, escape.end())
            if escape[1]:
                masked[escape.start() : escape.end()] = b"\\ufdd0"
    return bytes(masked)


def without_deep_values(data: bytes) -> bytes:
    """A copy of the same length, with a zero in the place of whatever lies below `MAX_DEPTH`."""
    masked, depth, opened = bytearray(data), 0, 0
    for start, end in _between_strings(data):
        for run in _BRACKETS.finditer(data, start, end):
            before, length = depth, run.end() - run.start()
            depth += length if data[run.start()] in b"[{" else -length
            if before <= MAX_DEPTH < depth:
                opened = run.start() + MAX_DEPTH - before
            elif depth <= MAX_DEPTH < before:
                closed = run.start() + before - MAX_DEPTH
                masked[opened:closed] = b"0".ljust(closed - opened)
    return bytes(masked)


def _exceed(data: bytes, spans: Iterator[tuple[int, int]]) -> bool:
    commas = containers = 0
    for number, span in enumerate(spans):
        commas += data.count(b",", *span)
        containers += data.count(b"[", *span) + data.count(b"{", *span)
        # A value and its key are two strings at most.
        if max(commas, containers, number // 4) > MAX_VALUES:
            return True
    return False


def _between_strings(data: bytes) -> Iterator[tuple[int, int]]:
    position = 0
    while position < len(data):
        quote = data.find(b'"', position, position + _STEP)
        if quote < 0:
            yield position, position + _STEP
            position += _STEP
            continue
        yield position, quote
        position = quote + 1
        while (part := _PART_OF_A_STRING.match(data, position)) and part.end() > position:
            position = part.end()
            if data.startswith(b'"', position):
                break
        position += 1
