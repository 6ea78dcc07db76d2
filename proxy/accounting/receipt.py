"""What upstream says a call used. Streams and whole replies are read by the same code."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import astuple, replace

from proxy.ledger.record import Usage
from proxy.planning.prices import usage_usd
from routing_rules.catalogue import Catalogue, Model

_MAX_TOOL_CALLS = 256


class Charge(NamedTuple):
    model: str | None
    """None for the model that the request went to."""
    usage: Usage


@dataclass(slots=True)
class Receipt:
    message_id: str = ""
    stop_reason: str = ""
    opening: Usage | None = None
    """The prompt as it was sent, before any server-side tool made it grow."""
    _reported: dict[str, Any] = field(default_factory=dict)
    _charges: list[Charge] | None = None
    wants_first_call: bool = False
    first_call: str = ""
    """The ID of the reply's first tool call, which is read only if it is wanted."""
    wants_signature: bool = False
    signature: str = ""
    """That of the thinking that opens the reply, also read only if it is wanted."""
    client_calls: list[str] = field(default_factory=list)
    server_calls: list[str] = field(default_factory=list)
    """These two name the tool of each call in the reply, as a request's `tools` would."""

    @classmethod
    def of(cls, prompt: Usage, output_tokens: int, stop_reason: str) -> "Receipt":
        """For a call that is only imagined."""
        reported = {
            "input_tokens": prompt.input,
            "cache_read_input_tokens": prompt.cache_read,
            "cache_creation_input_tokens": prompt.cache_write,
            "cache_creation": {"ephemeral_1h_input_tokens": prompt.cache_write_1h},
            "output_tokens": output_tokens,
        }
        return cls("", stop_reason, prompt, reported)

    def read_message(self, message: Any) -> None:
        """A whole reply, or the one in `message_start`."""
        message = _mapping(message)
        self.message_id = str(message.get("id") or "")
        self.read_delta(message, message.get("usage"))
        if self._reported:
            own = [charge.usage for charge in self.charges if charge.model is None]
            self.opening = replace(own[0], output=0) if own else Usage()

    def read_blocks(self, blocks: Any) -> None:
        """A whole reply's content, or the blocks that some of a stream's events start."""
        for block in blocks if isinstance(blocks, list) else ():
            if len(self.client_calls) + len(self.server_calls) >= _MAX_TOOL_CALLS:
                return
            match block:
                case {"type": "tool_use"}:
                    self.client_calls.append(str(block.get("name") or ""))
                    if self.wants_first_call and not self.first_call:
                        self.first_call = str(block.get("id") or "")
                case {"type": "server_tool_use", "name": str(name)}:
                    # Code execution is offered as one tool, and called as a shell or an editor.
                    is_part = name.endswith("_code_execution")
                    self.server_calls.append("code_execution" if is_part else name)
                case {"type": "mcp_tool_use"}:
                    self.server_calls.append("mcp_toolset")

    def read_delta(self, delta: Any, usage: Any) -> None:
        """Streamed usage is cumulative, so it overwrites."""
        self.stop_reason = str(_mapping(delta).get("stop_reason") or self.stop_reason)
        self._reported |= {k: v for k, v in _mapping(usage).items() if v is not None}
        self._charges = None

    @property
    def charges(self) -> list[Charge]:
        """The top-level figures leave out compaction, advisors and declined attempts."""
        if self._charges is None:
            self._charges = _charges_in(self._reported)
        return self._charges

    @property
    def usage(self) -> Usage:
        return Usage(*map(sum, zip(*(astuple(c.usage) for c in self.charges), strict=True)))

    @property
    def thinking_tokens(self) -> int:
        return _count(_mapping(self._reported.get("output_tokens_details")), "thinking_tokens")

    def usd(self, catalogue: Catalogue, model: Model, opening: Usage | None = None) -> float:
        """The call's cost on `model`; with `opening`, had its prompt been billed that way."""
        total = 0.0
        for name, usage in self.charges:
            if name is None and opening is not None and self.opening is not None:
                parts = zip(astuple(usage), astuple(self.opening), astuple(opening), strict=True)
                usage, opening = Usage(*(max(0, a - b + c) for a, b, c in parts)), None
            total += usage_usd((catalogue.get(name) if name else None) or model, usage)
        if self._reported.get("speed") == "fast":
            total *= model.fast_multiplier
        total *= catalogue.geo_multiplier(str(self._reported.get("inference_geo", "")))
        searches = _count(_mapping(self._reported.get("server_tool_use")), "web_search_requests")
        return total + searches * catalogue.web_search_usd


def _other_model(step: dict[str, Any]) -> str | None:
    is_own = step.get("type") not in ("advisor_message", "fallback_message")
    return None if is_own or not step.get("model") else str(step["model"])


def _charges_in(reported: dict[str, Any]) -> list[Charge]:
    iterations = reported.get("iterations")
    if not isinstance(iterations, list) or not iterations:
        return [Charge(None, _usage(reported))]
    return [Charge(_other_model(step), _usage(step)) for step in map(_mapping, iterations)]


def _usage(reported: dict[str, Any]) -> Usage:
    by_ttl = _mapping(reported.get("cache_creation"))
    long = _count(by_ttl, "ephemeral_1h_input_tokens")
    # Writes that server-side tools add later are in the total only, and are 5-minute ones.
    short = max(
        _count(by_ttl, "ephemeral_5m_input_tokens"),
        _count(reported, "cache_creation_input_tokens") - long,
    )
    return Usage(
        input=_count(reported, "input_tokens"),
        cache_read=_count(reported, "cache_read_input_tokens"),
        cache_write_5m=short,
        cache_write_1h=long,
        output=_count(reported, "output_tokens"),
    )


def _count(mapping: dict[str, Any], name: str) -> int:
    value = mapping.get(name)
    return value if isinstance(value, int) and 0 <= value < 2**40 else 0


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
