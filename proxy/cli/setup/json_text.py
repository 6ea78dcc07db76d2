"""Editing one member of a JSON text, and leaving every other character as it is.

The text must be valid. Removing a member that was added gives the text that there was before,
unless its object was empty.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
# Python refuses very long integers.
_DECODER = json.JSONDecoder(parse_int=lambda digits: (int if len(digits) < 100 else float)(digits))


class _Member(NamedTuple):
    name: str
    lead: int
    """Where the white space before its name starts."""
    name_start: int
    start: int
    end: int


def value_of(source: str) -> Any:
    """Raises `json.JSONDecodeError`, or `RecursionError`."""
    return _DECODER.decode(source.removeprefix("\ufeff"))


def span_of(text: str, path: Sequence[str]) -> tuple[int, int] | None:
    """Where the value at this path is. Of repeated names the last counts, as in Claude Code."""
    span = _skip(text, 0), len(text.rstrip())
    for name in path:
        found = [member for member in _members(text, span[0]) if member.name == name]
        if not found:
            return None
        span = found[-1].start, found[-1].end
    return span


def source_at(text: str, path: Sequence[str]) -> str | None:
    span = span_of(text, path)
    return text[span[0] : span[1]] if span else None


def with_source(text: str, path: Sequence[str], source: str) -> str:
    """Replaces the value at this path, or adds it to the end of its object."""
    if span := span_of(text, path):
        return text[: span[0]] + source + text[span[1] :]
    parent = span_of(text, path[:-1])
    assert parent
    member = f"{json.dumps(path[-1])}: {source}"
    if members := _members(text, parent[0]):
        last = members[-1]
        return f"{text[: last.end]},{text[last.lead : last.name_start]}{member}{text[last.end :]}"
    inside, closing = _line_start(text, len(path)), _line_start(text, len(path) - 1)
    return f"{text[: parent[0]]}{{{inside}{member}{closing}}}{text[parent[1] :]}"


def with_value(text: str, path: Sequence[str], value: object) -> str:
    """Like `with_source`, in the text's own indentation and line ends."""
    source = json.dumps(value, indent=_style(text)[1])
    return with_source(text, path, source.replace("\n", _line_start(text, len(path))))


def without(text: str, path: Sequence[str]) -> str:
    """Removes the member at this path, which must be there."""
    parent = span_of(text, path[:-1])
    assert parent
    members = _members(text, parent[0])
    index = max(n for n, member in enumerate(members) if member.name == path[-1])
    if index:
        return text[: members[index - 1].end] + text[members[index].end :]
    if len(members) > 1:
        return text[: members[0].lead] + text[members[1].lead :]
    return text[: parent[0]] + "{}" + text[parent[1] :]


def _members(text: str, opening: int) -> list[_Member]:
    """Those of the object that opens there. Any other value has none."""
    members: list[_Member] = []
    separator = opening
    while text.startswith("," if members else "{", separator):
        name_start = _skip(text, separator + 1)
        if text[name_start] == "}":
            break
        name, name_end = _DECODER.raw_decode(text, name_start)
        start = _skip(text, _skip(text, name_end) + 1)
        end = _DECODER.raw_decode(text, start)[1]
        members.append(_Member(name, separator + 1, name_start, start, end))
        separator = _skip(text, end)
    return members


def _skip(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()


def _style(text: str) -> tuple[str, str | None]:
    """The line end and one level of indentation. A text on one line has neither."""
    newline = "\r\n" if "\r\n" in text else "\n"
    members = _members(text, _skip(text, 0))
    if not members:
        return newline, "  "
    _, has_lines, indent = text[members[0].lead : members[0].name_start].rpartition("\n")
    return (newline, indent) if has_lines else ("", None)


def _line_start(text: str, depth: int) -> str:
    newline, indent = _style(text)
    return newline + (indent or "") * depth
