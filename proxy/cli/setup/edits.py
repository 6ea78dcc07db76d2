"""The changes that `setup` makes to a settings text, and taking them back.

A text of None is a file that does not exist.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from proxy.cli.setup import json_text

Place = tuple[str, ...]


class Edit(Struct, frozen=True):
    """One changed value. Only these are kept, since the rest of the file may hold keys."""

    path: Place
    before: str | None
    """As it was written, or None if it was not there. For the empty path, the whole file."""
    after: Any
    """`{}` for an object that was missing or empty. It is taken back only once it is empty."""


class Edited(NamedTuple):
    text: str | None
    edits: list[Edit]


def value_at(text: str | None, path: Place) -> Any:
    source = json_text.source_at(text, path) if text else None
    return json_text.value_of(source) if source else None


def applied(text: str | None, values: Mapping[Place, Any], earlier: Sequence[Edit]) -> Edited:
    """Sets the values. The edits lead back to before the `earlier` ones too."""
    edits = {edit.path: edit for edit in earlier}
    for path, value in values.items():
        for depth in range(len(path)):
            if not value_at(text, parent := path[:depth]):
                edits[parent] = Edit(parent, _source(text, parent), {})
                text = _with_empty_object(text, parent)
        if (present := value_at(text, path)) != value:
            assert text
            is_ours = path in edits and edits[path].after == present
            edits[path] = Edit(path, edits[path].before if is_ours else _source(text, path), value)
            text = json_text.with_value(text, path, value)
    return Edited(text, list(edits.values()))


def undone(text: str | None, edits: Sequence[Edit]) -> Edited:
    """Takes the edits back. Those that are returned stay, as the user has changed their values."""
    kept = []
    for edit in sorted(edits, key=lambda edit: -len(edit.path)):
        if text is None or value_at(text, edit.path) != edit.after:
            if edit.after != {} and _source(text, edit.path) not in (None, edit.before):
                kept.append(edit)
        elif not edit.path:
            text = edit.before
        elif edit.before is None:
            text = json_text.without(text, edit.path)
        else:
            text = json_text.with_source(text, edit.path, edit.before)
    return Edited(text, kept)


def _source(text: str | None, path: Place) -> str | None:
    return json_text.source_at(text, path) if text and path else text


def _with_empty_object(text: str | None, path: Place) -> str:
    if text and (path or value_at(text, path) == {}):
        return json_text.with_source(text, path, "{}")
    return "{}\n"
