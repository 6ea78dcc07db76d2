"""Reduces content to the few facts that billing and checking need. No text is kept."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
from lru import LRU
from xxhash import xxh3_64_digest, xxh3_128_intdigest

from proxy.simulator.media import check_source
from proxy.simulator.schemas import Grammar, read_tool_schema
from proxy.simulator.signatures import Seal, verify
from proxy.simulator.wire import Json, Refusal, canonical, compact, field, utf8
from serializers.tokens import count_tokens

FIVE_MINUTES = 300
HOUR = 3600
THINKING_TYPES = ("thinking", "redacted_thinking")

_TTLS = {"5m": FIVE_MINUTES, "1h": HOUR}
_UNMARKABLE_TYPES = (*THINKING_TYPES, "fallback", "mcp_tool_listing")
_TOKENS_PER_ATTACHMENT = 1600

# A block comes back in a different message when its marker moves on, so counts are kept by text.
_o200k_counts: "LRU[int, int]" = LRU(200_000)


class Block(msgspec.Struct, frozen=True, gc=False):
    type: str
    key: bytes
    """What the cache sees."""
    binding: bytes
    """What a thinking signature sees, which forgives key order and outer whitespace."""
    tokens: int
    markers: tuple[int, ...] = ()
    """Lifetimes in seconds. There are two when a tool result and its last part are both marked."""
    markable: bool = True
    from_string: bool = False
    index: int = 0
    """The place in its message's content."""
    seal: Seal | None = None
    name: str | None = None
    """For a tool, its name; for a `tool_reference`, the tool that it loads."""
    is_image: bool = False
    has_citations: bool = False
    grammar: Grammar | None = None
    """For a strict tool."""


def digest(*parts: object) -> bytes:
    return xxh3_64_digest(canonical(parts))


def _unordered_digest(*parts: object) -> bytes:
    return xxh3_64_digest(canonical(parts, sort_keys=True))


def read_marker(holder: Json, path: str) -> tuple[int, ...]:
    marker = field(holder, "cache_control", dict, path)
    if marker is None:
        return ()
    if marker.get("type") != "ephemeral":
        raise Refusal(f"{path}cache_control.type: Input should be 'ephemeral'")
    ttl = field(marker, "ttl", str, f"{path}cache_control.") or "5m"
    if ttl not in _TTLS:
        raise Refusal(f"{path}cache_control.ttl: Input should be '5m' or '1h'")
    return (_TTLS[ttl],)


def objects(items: list[Any], path: str) -> Iterator[tuple[Json, str]]:
    """Each item of a list with the path to its members."""
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise Refusal(f"{path}.{index}: Input should be a valid dictionary")
        yield item, f"{path}.{index}."


def _substance(block: Json) -> Json:
    """The block's own fields in a fixed order. The order inside their values is kept."""
    return {k: block[k] for k in sorted(block) if k != "cache_control" and block[k] is not None}


class BlockReader:
    def __init__(self, tokens_per_o200k: float) -> None:
        self.ratio = tokens_per_o200k

    def count(self, text: str) -> int:
        key = xxh3_128_intdigest(utf8(text))
        count = _o200k_counts.get(key)
        if count is None:
            count = _o200k_counts[key] = count_tokens(text)
        return math.ceil(count * self.ratio)

    def tool(self, tool: Json, path: str) -> Block:
        markers = read_marker(tool, path)
        deferred = bool(tool.get("defer_loading"))
        if markers and deferred:
            raise Refusal(f"{path}cache_control: cannot be set on a tool with defer_loading")
        kind = field(tool, "type", str, path) or "custom"
        substance = _substance(tool)
        return Block(
            kind,
            digest(substance),
            _unordered_digest(substance),
            self.count(compact(substance)),
            markers,
            markable=not deferred,
            name=field(tool, "name", str, path, required=kind == "custom"),
            grammar=read_tool_schema(tool, path),
        )

    def content(self, content: object, role: str, path: str) -> list[Block]:
        if isinstance(content, str):
            block = self._plain({"type": "text", "text": content}, role, 0, f"{path}.0.")
            return [msgspec.structs.replace(block, from_string=True)]
        if not isinstance(content, list):
            raise Refusal(f"{path}: Input should be a valid string or list")
        blocks = []
        for index, (item, item_path) in enumerate(objects(content, path)):
            kind = field(item, "type", str, item_path, required=True)
            if kind in _UNMARKABLE_TYPES and item.get("cache_control") is not None:
                raise Refusal(f"{item_path}{kind}.cache_control: Extra inputs are not permitted")
            if kind == "tool_result":
                blocks += self._tool_result(item, index, item_path)
            elif kind in THINKING_TYPES:
                blocks.append(_thinking(item, index, item_path))
            else:
                blocks.append(self._plain(item, role, index, item_path))
        return blocks

    def _tool_result(self, result: Json, index: int, path: str) -> list[Block]:
        """One block for each part of the result, since a marker can sit on any of them."""
        field(result, "tool_use_id", str, path, required=True)
        head = _substance(result)
        content = head.pop("content", None) or ""
        if not head.get("is_error"):
            head.pop("is_error", None)
        parts = self.content(content, compact(head), f"{path}content")
        outer = read_marker(result, path)
        return [
            msgspec.structs.replace(
                part,
                type="tool_result",
                index=index,
                markable=True,
                markers=part.markers + outer if part is parts[-1] else part.markers,
            )
            for part in parts
        ]

    def _plain(self, block: Json, role: str, index: int, path: str) -> Block:
        kind = block["type"]
        markers = read_marker(block, path)
        substance = bound = _substance(block)
        markable = kind not in _UNMARKABLE_TYPES
        if kind == "text":
            text = field(block, "text", str, path, required=True)
            if markers and not text:
                raise Refusal(f"{path}text: cache_control cannot be set for empty text blocks")
            markable = bool(text)
            bound = {**substance, "text": text.strip()}
        citations = block.get("citations")
        return Block(
            kind,
            digest(role, substance),
            _unordered_digest(role, bound),
            self._tokens(substance, path),
            markers,
            markable,
            index=index,
            name=field(block, "tool_name", str, path) if kind == "tool_reference" else None,
            is_image=kind == "image",
            has_citations=isinstance(citations, dict) and bool(citations.get("enabled")),
        )

    def _tokens(self, block: Json, path: str) -> int:
        if block["type"] == "text":
            return self.count(block["text"])
        if block["type"] == "tool_use":
            field(block, "id", str, path, required=True)
            name = field(block, "name", str, path, required=True)
            return self.count(name + compact(field(block, "input", dict, path, required=True)))
        if block["type"] in ("image", "document"):
            source = field(block, "source", dict, path, required=True)
            check_source(block["type"], source, path)
            if source.get("type") not in ("text", "content"):
                return _TOKENS_PER_ATTACHMENT
        return self.count(compact(block))


def _thinking(block: Json, index: int, path: str) -> Block:
    kind = block["type"]
    signed_in = "signature" if kind == "thinking" else "data"
    signature = field(block, signed_in, str, path, required=True)
    text = field(block, "thinking", str, path, required=kind == "thinking") or ""
    seal = verify(signature)
    if seal is None:
        raise Refusal(f"{path[:-1]}: Invalid `{signed_in}` in `{kind}` block")
    if seal.text != digest(text):
        raise Refusal(
            f"{path[:-1]}: `thinking` or `redacted_thinking` blocks cannot be modified. "
            "These blocks must remain as they were in the original response."
        )
    identity = digest(signature)
    return Block(kind, identity, identity, seal.tokens, markable=False, index=index, seal=seal)
