"""A reply as one message, whether or not it was streamed."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from proxy import sse

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def whole_reply(reply: bytes, streamed: bool) -> bytes | None:
    """The message, as far as it arrived, with a stream's first `usage` as `opening_usage`."""
    if not streamed:
        with suppress(ValueError):
            if isinstance(json.loads(reply.decode()), dict):
                return reply
        return None
    stream = _Stream()
    for _, data in sse.parse(reply):
        with suppress(*_MALFORMED):
            stream.take(json.loads(data))
    return stream.json()


class _Stream:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._deltas: dict[tuple[int, str], list[str]] = defaultdict(list)

    def take(self, event: Any) -> None:
        match event["type"]:
            case "message_start":
                usage = dict(event["message"].get("usage") or {})
                self._message = event["message"] | {"usage": usage, "opening_usage": dict(usage)}
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta" if event["index"] in self._blocks:
                for name, value in event["delta"].items():
                    if name != "type" and isinstance(value, str):
                        self._deltas[event["index"], name].append(value)
            case "message_delta" if self._message:
                usage = event.get("usage") or {}
                self._message["usage"] |= {k: v for k, v in usage.items() if v is not None}
                self._message |= event["delta"]

    def json(self) -> bytes | None:
        if not self._message:
            return None
        for (index, name), pieces in self._deltas.items():
            block, text = self._blocks[index], "".join(pieces)
            with suppress(*_MALFORMED):
                if name == "partial_json":
                    block["input"] = json.loads(text)
                else:
                    block[name] = (block.get(name) or "") + text
        message = self._message | {"content": list(self._blocks.values())}
        text = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")  # A lone surrogate stays an escape.
