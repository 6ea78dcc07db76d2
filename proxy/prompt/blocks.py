"""What the planner needs to know of each block, without keeping any of its text."""

import re
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from proxy.prompt.spans import (
    Span,
)

FIVE_MINUTES = 300
ONE_HOUR = 3600
UNKNOWN_TTL = -1
DIGEST_SIZE = 16
THINKING = frozenset({"thinking", "redacted_thinking"})
ATTRIBUTION_PREFIX = "x-anthropic-billing-header:"
EDIT_TOOLS = re.compile("edit|write|replace|patch|create_file")

_TTLS = {None: FIVE_MINUTES, "5m": FIVE_MINUTES, "1h": ONE_HOUR}


class Payload(Struct, frozen=True, gc=False):
    """A string that may be JSON, and so could be re-encoded."""

    key: bytes
    span: Span


class Block(Struct, gc=False):
    """Spans are relative to the start of the block's section."""

    kind: str
    index: int
    span: Span
    digest: bytes = b""
    """Equal for blocks that the provider's cache holds to be equal."""
    tokens: int = 0
    markable: bool = False
    shorthand: bool = False
    """A bare string standing for one text block."""
    text_span: Span | None = None
    ttl: int = 0
    """Of the client's own marker; 0 without one."""
    marker_span: Span | None = None
    nested_ttls: tuple[int, ...] = ()
    tool_id: str = ""
    name: str = ""
    tool_type: str = ""
    call: bytes = b""
    """Equal for calls of the same tool with the same input."""
    access: Literal["", "read", "edit"] = ""
    """What a call does to `file`."""
    file: bytes = b""
    """A salted hash of the path that a call names."""
    file_span: Span | None = None
    file_key: str = ""
    """The member of the input that holds the path."""
    input_span: Span | None = None
    content: bytes = b""
    """Equal for results with the same text. Empty for one that holds anything but text."""
    content_span: Span | None = None
    text_start: int = 0
    """Where the first character of a result's text is."""
    characters: int = 0
    from_user: bool = False
    """A result that holds the person's words, as when they decline a call."""
    failed: bool = False
    media: int = 0
    payloads: tuple[Payload, ...] = ()


class Section(Struct, frozen=True, gc=False):
    """The tools, the system prompt, or one message."""

    role: str
    blocks: tuple[Block, ...]
    digests: bytes
    identity: bytes
    """Survives what clients do to old messages: stripping thinking and clearing results."""
    fingerprint: bytes
    """Four bytes that tell whether the section has changed."""
    marked: tuple[int, ...] = ()
    """The blocks that hold a cache marker."""
    with_payloads: tuple[int, ...] = ()
    thought: tuple[int, int] | None = None
    """The first block of thinking, and the tokens in all of them."""
    sets_effort: bool = False
    effort: str = ""
    deferred_tools: tuple[str, ...] = ()
    kept_bytes: int = 0
    """What it takes in memory."""


def ttl_of(cache_control: Any) -> int:
    if cache_control is None:
        return 0
    if not isinstance(cache_control, dict) or not isinstance(cache_control.get("ttl"), str | None):
        return UNKNOWN_TTL
    return _TTLS.get(cache_control.get("ttl"), UNKNOWN_TTL)


def salted_hash(salt: bytes, text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return blake2b(encoded, key=salt, digest_size=DIGEST_SIZE).digest()
