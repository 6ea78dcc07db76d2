"""What the simulated model says, and how that becomes signed and counted content."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy.simulator.blocks import THINKING_TYPES, BlockReader
from proxy.simulator.request import ParsedRequest
from proxy.simulator.thinking import Binder
from proxy.simulator.wire import Json


@dataclass(frozen=True, slots=True)
class Reply:
    content: str | Sequence[Json] = "OK."
    """Text, or blocks. Thinking blocks are signed, and a `tool_use` without an ID is given one."""
    thinking: str | None = None
    """Opens the reply if the model may think. Its text is shown as `thinking.display` says."""
    thinking_tokens: int | None = None
    """The size of that thinking, if it is not the size of its text."""
    stop_reason: str | None = None
    output_tokens: int | None = None
    """Billed in place of the counted output. Such a reply is never cut at `max_tokens`."""
    usage: Mapping[str, Any] = field(default_factory=dict)
    """Fields that replace the computed ones, and are billed."""
    closing_usage: Mapping[str, Any] = field(default_factory=dict)
    """The same, but absent from `message_start`, as when a server tool runs during the reply."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More top-level fields for the message."""
    more_iterations: Sequence[Json] = ()
    """Entries of `usage.iterations` after the message's own, such as an advisor's."""
    category: str | None = None
    """Why the model refused, with the stop reason `refusal` or with `fallback`."""
    fallback: tuple[str, int] | None = None
    """The model that gives this reply, and the tokens that the first wrote before it declined."""

    @property
    def blocks(self) -> Sequence[Json]:
        content = self.content
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


def default_responder(request: ParsedRequest) -> Reply:
    thinking = "A short answer will do." if request.params.get("thinking") else None
    return Reply("This is a simulated reply.", thinking)


@dataclass(slots=True)
class Output:
    content: list[Json]
    stop_reason: str
    tokens: int = 0
    thinking_tokens: int = 0


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def generate(
    reply: Reply, request: ParsedRequest, room: int, reader: BlockReader, binder: Binder
) -> Output:
    """The reply's content, as far as it fits in the `room` that the window leaves."""
    max_tokens = request.params["max_tokens"]
    limit = min(max_tokens, room)
    output = Output([], "end_turn")
    for block, tokens in _drafts(reply, request, reader):
        left = limit - output.tokens
        is_cut = tokens > left and reply.output_tokens is None
        if is_cut:
            output.stop_reason = (
                "max_tokens" if limit == max_tokens else "model_context_window_exceeded"
            )
            if left == 0 or block["type"] not in ("text", "thinking"):
                output.tokens = limit
                return output
            text = block[block["type"]]
            block[block["type"]], tokens = text[: max(1, len(text) * left // tokens)], left
        if block["type"] in THINKING_TYPES:
            signed_in = "signature" if block["type"] == "thinking" else "data"
            block[signed_in] = binder.sign(block.get("thinking", ""), tokens)
            output.thinking_tokens += tokens
        else:
            binder.add(reader.content([block], "assistant", "reply")[0])
        output.content.append(block)
        output.tokens += tokens
        if is_cut:
            return output
    calls_a_tool = any(block["type"] == "tool_use" for block in output.content)
    output.stop_reason = reply.stop_reason or ("tool_use" if calls_a_tool else "end_turn")
    if reply.output_tokens is not None:
        output.tokens = reply.output_tokens
    return output


def _drafts(
    reply: Reply, request: ParsedRequest, reader: BlockReader
) -> Iterator[tuple[Json, int]]:
    has_thinking = reply.thinking is not None or reply.thinking_tokens is not None
    if has_thinking and request.thinking_type != "disabled" and not request.forces_tool:
        text = reply.thinking or ""
        display = request.option("thinking", "display")
        shown = display != "omitted" if display else request.spec.shows_thinking
        tokens = reader.count(text) if reply.thinking_tokens is None else reply.thinking_tokens
        yield {"type": "thinking", "thinking": text if shown else ""}, tokens
    for given in reply.blocks:
        block = dict(given)
        if block["type"] == "tool_use":
            block.setdefault("id", new_id("toolu"))
        if block["type"] in THINKING_TYPES:
            yield block, reader.count(block.get("thinking") or block.get("data", ""))
        else:
            yield block, reader.content([block], "assistant", "reply")[0].tokens
