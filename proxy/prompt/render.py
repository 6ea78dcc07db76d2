"""Splicing changes into a request's bytes. Cache markers are written here and nowhere else."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import msgspec

from proxy.prompt.blocks import ONE_HOUR
from proxy.prompt.efforts import EffortChange, splice_for
from proxy.prompt.prompt import Marker, Prompt
from proxy.prompt.spans import Span, Splice, UnreadableError, readable, set_member, spliced
from routing_rules.catalogue import Model

DROP_BLOCK_BETA = "thinking-binding-controls-2026-08-01"


class Rewrite(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Part of a block in another form: re-encoded, or trimmed."""

    block: int
    span: Span
    literal: bytes
    """The JSON that takes the span's place."""
    format: str
    tokens_saved: int
    encoder: str = ""


class Removed:
    """Running totals of tokens that were taken out of numbered blocks."""

    def __init__(self, removals: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(removals)
        self._blocks = [block for block, _ in ordered]
        self._totals = list(accumulate((tokens for _, tokens in ordered), initial=0))
        self.total = self._totals[-1]

    def through(self, block: int) -> int:
        return self._totals[bisect_right(self._blocks, block)]


Parameter = tuple[str, bytes]
"""A top-level member of the request, and its JSON."""


def render(
    prompt: Prompt,
    model: str,
    rewrites: Iterable[Rewrite],
    markers: Sequence[Marker],
    parameters: Iterable[Parameter],
    efforts: Iterable[EffortChange],
) -> bytes:
    """`markers` are all that the request should carry, the client's own included."""
    splices = [Splice(*prompt.in_body(r.block, r.span), r.literal) for r in rewrites]
    splices += [splice_for(prompt, change) for change in efforts]
    if model != prompt.model:
        splices.append(Splice(*prompt.fields["model"], msgspec.json.encode(model)))
    for marker in dict.fromkeys(markers):
        if marker not in prompt.client_markers:
            splices += _marker_splices(prompt, marker)
    for name, value in dict(parameters).items():
        splices.append(set_member(_whole(prompt.body), prompt.fields.get(name), name, value))
    return spliced(prompt.body, splices)


def drop_block_parameter(prompt: Prompt) -> Parameter:
    """Tells upstream to drop thinking that is bound to another history, and not to refuse it."""
    thinking = prompt.setting("thinking") or {"type": "adaptive"}
    thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return "thinking", msgspec.json.encode(thinking)


def can_drop_block(prompt: Prompt, model: Model | None = None) -> bool:
    """False where it would be refused or turn thinking on, or the client has made its choice."""
    if prompt.setting("thinking") is None:
        return model is None or model.thinks_by_default
    is_chosen = prompt.option("thinking", "block_binding")
    return not is_chosen and prompt.option("thinking", "type") in ("adaptive", "enabled")


def drops_unbound_thinking(prompt: Prompt) -> bool:
    """Whether the request carries `drop_block` already, or can be made to."""
    binding = prompt.option("thinking", "block_binding")
    return binding == {"prefix_mismatch_behavior": "drop_block"} or can_drop_block(prompt)


def as_keepalive(body: bytes) -> bytes:
    """The same request, asking only that its cache entries be read."""
    _, fields = readable(body)
    splices = [set_member(_whole(body), fields.get("max_tokens"), "max_tokens", b"0")]
    if "stream" in fields:
        splices.append(Splice(*fields["stream"], b"false"))
    return spliced(body, splices)


def _marker_splices(prompt: Prompt, marker: Marker) -> Iterator[Splice]:
    block = prompt.blocks[marker.block]
    if prompt.top_level_ttl and marker.block == prompt.client_markers[-1].block:
        yield _raised(prompt, prompt.fields["cache_control"])
        if not block.ttl:
            return
    existing = prompt.in_body(marker.block, block.marker_span) if block.marker_span else None
    if block.ttl and existing:
        yield _raised(prompt, existing)
        return
    value = (
        b'{"type":"ephemeral","ttl":"1h"}' if marker.ttl == ONE_HOUR else b'{"type":"ephemeral"}'
    )
    start, end = prompt.in_body(marker.block, block.span)
    if block.shorthand:
        yield Splice(start, start, b'[{"type":"text","text":')
        yield Splice(end, end, b',"cache_control":%s}]' % value)
    else:
        yield set_member((start, end), existing, "cache_control", value)


def _raised(prompt: Prompt, span: Span) -> Splice:
    try:
        fields = prompt.members_at(span)
    except UnreadableError:
        fields = {}
    if not fields:
        return Splice(*span, b'{"type":"ephemeral","ttl":"1h"}')
    return set_member(span, fields.get("ttl"), "ttl", b'"1h"')


def _whole(body: bytes) -> Span:
    return 0, body.rindex(b"}") + 1
