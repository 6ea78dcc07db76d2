"""Spells a finished message as server-sent events."""

from collections.abc import Iterator

from proxy.simulator.wire import Json, compact, encode

_MIN_DELTA_CHARS = 12
_MAX_DELTAS_PER_BLOCK = 16
_OPENING_ONLY = ("cache_creation", "service_tier", "inference_geo", "speed")
_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details", "safeguard_results")


def frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


def message_events(message: Json, opening_usage: Json) -> list[Json]:
    opening: Json = {**message, "content": [], "stop_reason": None, "usage": opening_usage}
    opening.pop("safeguard_results", None)
    opening.pop("stop_details", None)
    events: list[Json] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(message["content"]):
        start, deltas = _split(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        events.append({"type": "content_block_stop", "index": index})
    closing = {
        "type": "message_delta",
        "delta": {name: message[name] for name in _KNOWN_AT_THE_END if name in message},
        "usage": {k: v for k, v in message["usage"].items() if k not in _OPENING_ONLY},
    }
    return [*events, closing, {"type": "message_stop"}]


def _split(block: Json) -> tuple[Json, list[Json]]:
    match block["type"]:
        case "text":
            return {**block, "text": ""}, [*_deltas("text_delta", "text", block["text"])]
        case "thinking":
            deltas = _deltas("thinking_delta", "thinking", block["thinking"])
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {**block, "thinking": "", "signature": ""}, [*deltas, signature]
        case "tool_use" | "server_tool_use":
            deltas = _deltas("input_json_delta", "partial_json", compact(block["input"]))
            return {**block, "input": {}}, [*deltas]
        case _:
            return block, []


def _deltas(kind: str, member: str, text: str) -> Iterator[Json]:
    size = max(_MIN_DELTA_CHARS, -(-len(text) // _MAX_DELTAS_PER_BLOCK))
    for start in range(0, len(text), size):
        yield {"type": kind, member: text[start : start + size]}
