"""What upstream says a call used. Streams and whole replies are read by the same code."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from msgspec.structs import astuple, replace

from proxy.accounting.bills import bill_usd
from proxy.ledger.record import Bill, Charge, Usage
from routing_rules.catalogue import Catalogue, Model

_MAX_TOOL_CALLS = 256
_ALWAYS_BILLED = ("bio", "frontier_llm", "reasoning_extraction")
"""In any other category, an attempt that is declined before any output is free."""
_ATTEMPTS = ("message", "fallback_message")
_MAX_NAME = 200


@dataclass(slots=True)
class Receipt:
    message_id: str = ""
    stop_reason: str = ""
    opening: Usage | None = None
    """The prompt as it was sent, before any server-side tool made it grow."""
    _reported: dict[str, Any] = field(default_factory=dict)
    _bill: Bill | None = None
    _category: Any = None
    _fallback_categories: list[Any] = field(default_factory=list)
    is_batch: bool = False
    wants_first_call: bool = False
    first_call: str = ""
    """The ID of the reply's first tool call, which is read only if it is wanted."""
    wants_signature: bool = False
    signature: str = ""
    """That of the thinking that opens the reply, also read only if it is wanted."""
    client_calls: list[str] = field(default_factory=list)
    server_calls: list[str] = field(default_factory=list)
    """These two name the tool of each call in the reply, as a request's `tools` would."""
    call_ids: list[str] = field(default_factory=list)
    """Those of `client_calls`."""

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
            own = [charge.usage for charge in _charges_in(self._steps) if not charge.model]
            self.opening = replace(own[0], output=0) if own else Usage()
        self.read_blocks(message.get("content"))

    def read_blocks(self, blocks: Any) -> None:
        """A whole reply's content, or the blocks that some of a stream's events start."""
        for block in blocks if isinstance(blocks, list) else ():
            if len(self.client_calls) + len(self.server_calls) >= _MAX_TOOL_CALLS:
                return
            match block:
                case {"type": "tool_use"}:
                    self.client_calls.append(str(block.get("name") or ""))
                    self.call_ids.append(str(block.get("id") or ""))
                    if self.wants_first_call and not self.first_call:
                        self.first_call = str(block.get("id") or "")
                case {"type": "server_tool_use", "name": str(name)}:
                    # Code execution is offered as one tool, and called as a shell or an editor.
                    is_part = name.endswith("_code_execution")
                    self.server_calls.append("code_execution" if is_part else name)
                case {"type": "mcp_tool_use"}:
                    self.server_calls.append("mcp_toolset")
                case {"type": "fallback"}:
                    # Why a model declined decides whether its attempt is billed.
                    category = _mapping(block.get("trigger")).get("category")
                    self._fallback_categories.append(category)
                    self._bill = None

    def read_delta(self, delta: Any, usage: Any) -> None:
        """Streamed usage is cumulative, so it overwrites."""
        self.stop_reason = str(_mapping(delta).get("stop_reason") or self.stop_reason)
        self._reported |= {k: v for k, v in _mapping(usage).items() if v is not None}
        if details := _mapping(_mapping(delta).get("stop_details")):
            self._category = details.get("category")
        self._bill = None

    @property
    def bill(self) -> Bill:
        if self._bill is None:
            reported, waived = self._reported, self._waived_steps()
            charges = _charges_in(self._steps)
            self._bill = Bill(
                tuple(charge for n, charge in enumerate(charges) if n not in waived),
                self.opening,
                is_fast=reported.get("speed") == "fast",
                is_batch=self.is_batch,
                geo=str(reported.get("inference_geo", ""))[:_MAX_NAME],
                searches=_count(_mapping(reported.get("server_tool_use")), "web_search_requests"),
            )
        return self._bill

    @property
    def usage(self) -> Usage:
        """The tokens that are billed."""
        parts = (astuple(charge.usage) for charge in self.bill.charges)
        return Usage(*map(sum, zip(*parts, strict=True)))

    @property
    def has_fallen_back(self) -> bool:
        """Whether the server had another model answer."""
        return any(step.get("type") == "fallback_message" for step in self._steps)

    @property
    def has_compacted(self) -> bool:
        steps = (step.get("type") for step in self._steps)
        return self.stop_reason == "compaction" or "compaction" in steps

    @property
    def thinking_tokens(self) -> int:
        return _count(_mapping(self._reported.get("output_tokens_details")), "thinking_tokens")

    def usd(self, catalogue: Catalogue, model: Model, opening: Usage | None = None) -> float:
        """The call's cost on `model`; with `opening`, had its prompt been billed that way."""
        return bill_usd(self.bill, catalogue, model, opening)

    @property
    def _steps(self) -> list[dict[str, Any]]:
        """The top-level figures leave out compaction, advisors and declined attempts."""
        steps = self._reported.get("iterations")
        if isinstance(steps, list) and steps:
            return [*map(_mapping, steps)]
        return [self._reported | {"type": "message"}]

    def _waived_steps(self) -> set[int]:
        """Usage reports declined attempts whether or not they are billed."""
        if self.stop_reason != "refusal" and not self.has_fallen_back:
            return set()
        steps = self._steps
        tries = [n for n, step in enumerate(steps) if step.get("type") in _ATTEMPTS]
        by_model = [[*same] for _, same in groupby(tries, lambda n: steps[n].get("model"))]
        categories = dict(enumerate(self._fallback_categories))
        categories[len(by_model) - 1] = self._category
        declined = by_model if self.stop_reason == "refusal" else by_model[:-1]
        return {
            n
            for hop, same in enumerate(declined)
            if categories.get(hop) not in _ALWAYS_BILLED
            and not any(_count(steps[n], "output_tokens") for n in same)
            for n in same
        }


def _charges_in(steps: list[dict[str, Any]]) -> list[Charge]:
    """A `message` step is the request's own model's, unless it names one of the fallbacks."""
    first = next((step.get("model") for step in steps if step.get("type") == "message"), None)
    fallbacks = [step.get("model") for step in steps if step.get("type") == "fallback_message"]
    charges = []
    for step in steps:
        kind, model = step.get("type"), step.get("model")
        is_fallback = kind in _ATTEMPTS and (model in fallbacks or model != first)
        is_other = model and (is_fallback or kind == "advisor_message")
        charges.append(Charge(_usage(step), str(model)[:_MAX_NAME] if is_other else ""))
    return charges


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
