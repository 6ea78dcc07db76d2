"""From the bytes of the tools, the system prompt or one message to its blocks."""

import re
from collections.abc import Iterator
from typing import Any

from lru import LRU
from msgspec.structs import replace
from xxhash import xxh3_128_digest, xxh32_digest

from proxy.prompt.blocks import (
    ATTRIBUTION_PREFIX,
    EDIT_TOOLS,
    THINKING,
    UNKNOWN_TTL,
    Block,
    Payload,
    Section,
    salted_hash,
    ttl_of,
)
from proxy.prompt.memory import section_bytes
from proxy.prompt.spans import (
    MASK,
    Span,
    UnreadableError,
    elements,
    is_string,
    members,
    pause_after,
    value_at,
)
from serializers import looks_like_json
from serializers.tokens import estimate_tokens

_MEDIA = frozenset({"image", "document"})
_MARKABLE = _MEDIA | {"text", "tool_use", "tool_result", "search_result", "tool"}
_COUNTED_BLOCKS = 4096
_MEDIA_TOKENS = 1100
_SIGNATURE_BYTES_PER_TOKEN = 8
# Not every client sets `is_error`.
_FAILURE = re.compile(r'\s*(?:error\b|traceback \(|\{\s*"returncode":\s*-?[1-9])', re.IGNORECASE)
_READS = re.compile("read|view|open|get_file")
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "absolute_path")
_DECLINED_BY_USER = "The user doesn't want to"


class SectionParser:
    def __init__(self, salt: bytes) -> None:
        self._salt = salt
        # A message is parsed again when the client's marker moves off it; it is counted once.
        self._token_counts: LRU[bytes, int] = LRU(_COUNTED_BLOCKS)

    def parse(self, place: str, data: bytes) -> Section:
        """`place` is `tools`, `system` or `messages`. What cannot be read becomes one block."""
        whole = (0, len(data))
        try:
            if place == "tools":
                return self._tools(data)
            if place == "system":
                return _section(place, self._content(place, data, whole))
            fields = members(data)
            role = _string(data, fields.get("role"))
            content = fields.get("content")
            blocks = self._content(role, data, content) if content else []
            config = value_at(data, fields.get("output_config"))
            effort = str(config.get("effort") or "") if isinstance(config, dict) else ""
            return _section(role, blocks, sets_effort="output_config" in fields, effort=effort)
        except UnreadableError:
            return _section("", [_opaque(data, 0, whole)])

    def _tools(self, data: bytes) -> Section:
        blocks, deferred = [], []
        for index, span in enumerate(elements(data, (0, len(data)))):
            fields = members(data, span)
            block = Block("tool", index, span, markable=bool(fields))
            block.name = _string(data, fields.get("name"))
            block.tool_type = _string(data, fields.get("type"))
            if value_at(data, fields.get("defer_loading")) is True:
                deferred.append(block.name)  # Outside the cached prefix until it is referred to.
                continue
            _read_marker(block, data, fields)
            self._measure(block, "tools", _canonical(data, fields))
            blocks.append(block)
        return _section("tools", blocks, deferred_tools=tuple(deferred))

    def _content(self, role: str, data: bytes, span: Span) -> list[Block]:
        if is_string(data, span):
            block = Block("text", 0, span, shorthand=True)
            self._read_text(block, role, data, span)
            return [block]
        blocks = []
        for index, block_span in enumerate(elements(data, span)):
            try:
                blocks.append(self._block(role, data, index, block_span))
            except UnreadableError:
                blocks.append(_opaque(data, index, block_span))
        return blocks

    def _block(self, role: str, data: bytes, index: int, span: Span) -> Block:
        fields = members(data, span)
        kind = _string(data, fields.get("type"))
        block = Block(kind, index, span, markable=kind in _MARKABLE)
        _read_marker(block, data, fields)
        if kind == "text" and "text" in fields:
            self._read_text(block, role, data, fields["text"])
        elif kind == "tool_result":
            self._read_result(block, data, fields)
        elif kind == "tool_use":
            block.tool_id = _string(data, fields.get("id"))
            block.name = _string(data, fields.get("name"))
            call = block.name + _source(data, fields.get("input"))
            block.call = xxh3_128_digest(call.encode())
            self._measure(block, block.tool_id, call)
            block.input_span = fields.get("input")
            self._read_file_access(block, data, block.input_span)
        elif kind in THINKING:
            signature = _source(data, fields.get("signature") or fields.get("data"))
            self._measure(block, signature, _string(data, fields.get("thinking")))
            block.tokens = block.tokens or len(signature) // _SIGNATURE_BYTES_PER_TOKEN
        elif kind in _MEDIA:
            block.digest = xxh3_128_digest(_canonical(data, fields).encode())
            block.media, block.tokens = 1, _media_tokens(kind, span)
        else:
            self._measure(block, role, _canonical(data, fields))
        return block

    def _read_text(self, block: Block, role: str, data: bytes, span: Span) -> None:
        text = _string(data, span)
        if role == "system" and block.index == 0 and text.startswith(ATTRIBUTION_PREFIX):
            text = ""  # The provider strips this block, which differs between requests.
        block.text_span = span
        block.markable = bool(text) and not text.isspace()
        self._measure(block, role, text)
        if role == "user":
            block.payloads = self._payloads("", [(text, span)])

    def _read_result(self, block: Block, data: bytes, fields: dict[str, Span]) -> None:
        block.tool_id = _string(data, fields.get("tool_use_id"))
        texts: list[tuple[str, Span]] = []
        others = []
        for kind, span in _result_parts(data, fields.get("content")):
            if kind == "text":
                texts.append((_string(data, span), span))
            else:
                others.append(xxh3_128_digest(data[slice(*span)]).hex())
                block.media += kind in _MEDIA
        text = "".join(text for text, _ in texts)
        is_error = value_at(data, fields.get("is_error")) is True
        block.characters, block.from_user = len(text), text.startswith(_DECLINED_BY_USER)
        block.failed = (is_error or bool(_FAILURE.match(text))) and not block.from_user
        self._measure(block, f"{block.tool_id}{is_error}{others}", text)
        block.tokens += block.media * _MEDIA_TOKENS
        block.payloads = self._payloads(block.tool_id, texts)
        if texts and not others:
            block.content, block.content_span = xxh3_128_digest(text.encode()), fields["content"]
            block.text_start = texts[0][1][0] + 1

    def _read_file_access(self, block: Block, data: bytes, arguments: Span | None) -> None:
        name = block.name.lower()
        reads, edits = _READS.search(name), EDIT_TOOLS.search(name)
        if arguments is None or not (reads or edits):
            return
        try:
            fields = members(data, arguments)
        except UnreadableError:
            return
        key = next((key for key in _PATH_KEYS if key in fields), "")
        if key and is_string(data, span := fields[key]):
            only_views = not edits or _source(data, fields.get("command")) == '"view"'
            block.access = "read" if only_views else "edit"
            block.file, block.file_span = salted_hash(self._salt, _string(data, span)), span
            block.file_key = key

    def _measure(self, block: Block, context: str, text: str) -> None:
        block.digest = xxh3_128_digest(f"{block.kind}\0{context}\0{text}".encode())
        pause_after(len(text))
        tokens = self._token_counts.get(block.digest)
        if tokens is None:
            tokens = self._token_counts[block.digest] = estimate_tokens(text)
        block.tokens = tokens

    def _payloads(self, tool_id: str, texts: list[tuple[str, Span]]) -> tuple[Payload, ...]:
        return tuple(
            Payload(salted_hash(self._salt, f"{tool_id}\0{text}"), span)
            for text, span in texts
            if looks_like_json(text) and MASK not in text
        )


def _section(role: str, blocks: list[Block], **extras: Any) -> Section:
    identity = b"".join(
        block.tool_id.encode() if block.kind == "tool_result" else block.digest
        for block in blocks
        if block.kind not in THINKING
    )
    thinking = [n for n, block in enumerate(blocks) if block.kind in THINKING]
    digests = b"".join(block.digest for block in blocks)
    section = Section(
        role,
        tuple(blocks),
        digests,
        xxh3_128_digest(identity),
        xxh32_digest(digests),
        marked=tuple(n for n, block in enumerate(blocks) if block.ttl or block.nested_ttls),
        with_payloads=tuple(n for n, block in enumerate(blocks) if block.payloads),
        thought=(thinking[0], sum(blocks[n].tokens for n in thinking)) if thinking else None,
        **extras,
    )
    return replace(section, kept_bytes=section_bytes(section))


def _opaque(data: bytes, index: int, span: Span) -> Block:
    source = data[slice(*span)]
    block = Block("opaque", index, span, xxh3_128_digest(source), len(source) // 4)
    if b'"cache_control"' in source:
        block.nested_ttls = (UNKNOWN_TTL,)
    return block


def _read_marker(block: Block, data: bytes, fields: dict[str, Span]) -> None:
    block.marker_span = fields.get("cache_control")
    block.ttl = ttl_of(value_at(data, block.marker_span))
    for name in ("content", "source"):
        span = fields.get(name)
        if span and not is_string(data, span) and data.find(b'"cache_control"', *span) >= 0:
            block.nested_ttls += tuple(_nested_ttls(value_at(data, span)))


def _nested_ttls(value: Any) -> Iterator[int]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield from _nested_ttls(item.get("content"))
            yield from _nested_ttls(item.get("source"))
            if ttl := ttl_of(item.get("cache_control")):
                yield ttl


def _result_parts(data: bytes, content: Span | None) -> Iterator[tuple[str, Span]]:
    """Each part's type, with the span of its text or else of the whole part."""
    if content is None or data.startswith(b"null", content[0]):
        return
    if is_string(data, content):
        yield "text", content
        return
    for span in elements(data, content):
        fields = members(data, span)
        kind = _string(data, fields.get("type"))
        yield kind, fields.get("text", span) if kind == "text" else span


def _media_tokens(kind: str, span: Span) -> int:
    """A rough figure; reported usage corrects it from the next request on."""
    return max(_MEDIA_TOKENS, (span[1] - span[0]) // 40 if kind == "document" else 0)


def _string(data: bytes, span: Span | None) -> str:
    value = value_at(data, span)
    if not isinstance(value, str | None):
        raise UnreadableError("expected a string")
    return value or ""


def _source(data: bytes, span: Span | None) -> str:
    source = data[slice(*span)].decode(errors="replace") if span else ""
    pause_after(len(source))
    return source


def _canonical(data: bytes, fields: dict[str, Span]) -> str:
    return ",".join(
        f"{name}:{_source(data, span)}" for name, span in fields.items() if name != "cache_control"
    )
