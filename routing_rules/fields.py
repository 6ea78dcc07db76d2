"""Building blocks for the rules' types, and for the raw settings that they are made from."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

RawSettings = dict[str, Any]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """A mapping with fixed keys. `dict=True` makes room for cached properties."""


def doc(description: str) -> Meta:
    """What an editor shows for a key."""
    return Meta(description=description)


Count = Annotated[int, Meta(ge=0, le=10**9)]
PositiveCount = Annotated[int, Meta(ge=1, le=10**9)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Dollars = Annotated[float, Meta(ge=0, le=10**6)]
Text = Annotated[str, Meta(min_length=1, max_length=256)]
NOT_EMPTY = Meta(min_length=1)
Globs = Annotated[tuple[Text, ...], NOT_EMPTY]


def merge(parent: Mapping[str, Any], child: Mapping[str, Any]) -> RawSettings:
    """Merges mappings at every depth. Any other value of the child's replaces the parent's."""
    merged = dict(parent)
    for key, value in child.items():
        inherited = merged.get(key)
        both_mappings = isinstance(value, dict) and isinstance(inherited, dict)
        merged[key] = merge(merged[key], value) if both_mappings else value
    return merged
