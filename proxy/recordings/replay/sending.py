"""Sending a recorded call again: its body, and having the simulator bill it as it was recorded."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw

from proxy.recordings.replay import blocks
from proxy.recordings.replay.models import described, replayed_as, tokenizer_scale
from proxy.recordings.replay.recording import Calibration, ClientCache, Exchange, Message, Prompt
from proxy.simulator import Adjustment, Reply

_MARKER_NAME = b'"cache_control"'
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
}

_LIFETIMES: tuple[ClientCache, ...] = ("none", "5m", "1h")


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


class Sending(NamedTuple):
    """A recorded call, as the client makes it in one replay."""

    exchange: Exchange
    requested: str
    client_cache: ClientCache | None
    last_model: str | None
    """The one that answered its recording's request before, if there was one."""

    @property
    def is_fast(self) -> bool:
        billed = self.exchange.billed
        has_fast_mode = described(self.requested).fast_multiplier > 1
        return billed is not None and billed.speed == "fast" and has_fast_mode

    def adjustment(self, model: str) -> Adjustment:
        known = self.exchange.calibration
        scale = token_scale(known, self.requested, model)
        if known is None or known.cache_read is None:
            return Adjustment(scale)
        event = known.cache_event
        if event == "none" and self.last_model is None:
            event = "outlived"  # What came before it is outside the period, or in another log.
        if event == "none":
            return Adjustment(scale)
        recorded, head = round(known.cache_read * scale), round(known.head_tokens * scale) + 1

        # What was warm then is warm for a client that caches as long, on the model that it used.
        as_recorded = self.exchange.client_cache or "none"
        needed = max(_LIFETIMES.index(as_recorded), 1)
        caches_as_long = _LIFETIMES.index(self.client_cache or as_recorded) >= needed
        has_stayed = self.last_model in (None, model) or recorded <= head
        was_warm = caches_as_long and model == self.requested and has_stayed

        def cache_read(simulated: int) -> int:
            # A pause that the gateway has bridged is no miss, but a change of prompt still is.
            if event in ("opening", "changed") or simulated <= head:
                simulated = min(simulated, recorded)
            return max(simulated, recorded) if was_warm else simulated

        return Adjustment(scale, cache_read)

    def reply(self) -> Reply:
        """The recorded answer. Its output is the same whichever model is asked."""
        exchange = self.exchange
        answer, billed = exchange.answer, exchange.billed
        output: int | None = answer.output_tokens
        closing: dict[str, object] = {}
        if exchange.calibration:
            scale = token_scale(exchange.calibration, self.requested, self.requested)
            output = round(answer.output_tokens * scale)
            if thinking := round(answer.thinking_tokens * scale):
                closing["output_tokens_details"] = {"thinking_tokens": thinking}
        elif answer.output_tokens <= blocks.visible_tokens(answer.blocks):
            output = None
        if billed and billed.server_tool_use:
            closing["server_tool_use"] = msgspec.to_builtins(billed.server_tool_use)
        return Reply(
            [msgspec.json.decode(block) for block in answer.blocks],
            stop_reason=answer.stop_reason,
            output_tokens=output,
            usage={"inference_geo": "us"} if billed and billed.inference_geo == "us" else {},
            closing_usage=closing,
            more_iterations=[
                msgspec.to_builtins(
                    msgspec.structs.replace(each, model=_named(each.type, each.model))
                )
                for each in (billed.other_iterations if billed else ())
            ],
        )


def token_scale(calibration: Calibration | None, requested: str, model: str) -> float:
    """A request that was not sized from its usage is counted in the requested model's tokens."""
    base = calibration.scale if calibration else 1 / tokenizer_scale(requested)
    return base * tokenizer_scale(model)


def _named(kind: str | None, model: str | None) -> str | None:
    """Only an advisor or a fallback has a model of its own."""
    return replayed_as(model) if model and kind in ("advisor_message", "fallback_message") else None
