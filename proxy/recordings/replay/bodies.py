"""Request bodies, joined from bytes that were encoded once."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Raw

from proxy.recordings.replay import blocks
from proxy.recordings.replay.recording import ClientCache, Exchange, Message, Prompt

_MARKER_NAME = b'"cache_control"'
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
}


def request_body(exchange: Exchange, model: str, client_cache: ClientCache | None) -> bytes:
    """What the client sends. `client_cache` replaces the caching that was recorded."""
    prompt = exchange.prompt
    if client_cache and exchange.client_cache is None:
        prompt = _without_markers(prompt)
    system = prompt.system
    messages = [message.json for message in prompt.messages]
    if marker := _MARKERS.get(client_cache or exchange.client_cache or "none"):
        system = _marked(system, marker, prompt.system_markers)
        # A fork or a compaction leaves its own question out of the cache.
        end = len(messages) - (exchange.kind != "step" and len(messages) > 1)
        for index in reversed(range(end)):
            if (last := prompt.messages[index]).blocks:
                messages[index] = last.json_with(_marked(last.blocks, marker))
                break
    return b'{"model":%b%b%b,"messages":[%b]}' % (
        msgspec.json.encode(model),
        prompt.fields,
        b',"system":[%b]' % b",".join(system) if system else b"",
        b",".join(messages),
    )


def members(fields: Mapping[str, Raw]) -> bytes:
    """An object's members, each after a comma."""
    return b"," + msgspec.json.encode(fields)[1:-1] if fields else b""


def _marked(content: Sequence[bytes], marker: bytes, count: int = 1) -> Sequence[bytes]:
    return [*content[:-count], *(block[:-1] + marker for block in content[-count:])]


def _without_markers(prompt: Prompt) -> Prompt:
    fields = prompt.fields
    if _MARKER_NAME in fields:
        named = msgspec.json.decode(b"{%b}" % fields[1:], type=dict[str, Raw])
        named.pop("cache_control", None)
        if tools := msgspec.json.decode(named.get("tools", b"null"), type=list[Raw] | None):
            named["tools"] = Raw(b"[%b]" % b",".join(blocks.unmarked(bytes(t)) for t in tools))
        fields = members(named)
    messages = [
        Message(message.role, list(map(blocks.unmarked, message.blocks)), message.extra_fields)
        if _MARKER_NAME in message.json
        else message
        for message in prompt.messages
    ]
    return Prompt(list(map(blocks.unmarked, prompt.system)), messages, fields)
