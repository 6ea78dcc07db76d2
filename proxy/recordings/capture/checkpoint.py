"""What the planner knew of one request, beyond the request and the rules. It holds no text."""

from typing import NamedTuple

from msgspec import Raw, Struct

from proxy.planning.state import Entry, View
from proxy.prompt.clients import Purpose
from proxy.prompt.trims import Trim


class Cached(NamedTuple):
    view: View
    model: str
    entry: Entry


class Encoded(NamedTuple):
    """A payload that an earlier request had re-encoded."""

    block: int
    span: tuple[int, int]
    encoder: str
    tokens_saved: int


class Checkpoint(Struct, omit_defaults=True):
    arrived: float
    tenant: Raw
    conversation: Raw
    """Both as they stood on arrival, and so already in JSON."""
    answered_by: str
    subscription: bool
    ceiling: tuple[int, str] | None
    cached: list[Cached] = []
    """The shadow cache's entries that were looked at, as they were found."""
    encoded: list[Encoded] = []
    trims: list[Trim] = []
    purpose: Purpose | None = None
    """Given for a fork, which only its conversation shows to be one."""
