"""Building blocks for the types that a rules file is checked against."""

from typing import Annotated

from msgspec import Meta, Struct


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
