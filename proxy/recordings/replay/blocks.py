"""Content blocks as raw JSON: looking into them, and making the few that replay adds."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh32_hexdigest

from proxy.simulator import TokenCounter
from serializers.tokens import estimate_tokens

TOKENS_PER_O200K = 1.5
"""How many tokens the simulator bills for each one of the vocabulary that we have."""
# One o200k token a character, so that a large prompt is a small body.
_FILLER = "qz"
_IMAGE_TOKENS = 1600


class BlockFields(Struct, frozen=True):
    """The members of a content block that replay looks at."""

    type: str
    id: str = ""
    tool_use_id: str = ""

    @property
    def is_thinking(self) -> bool:
        return self.type in ("thinking", "redacted_thinking")


class _Visible(Struct):
    type: str = ""
    text: str = ""
    thinking: str = ""
    input: Raw = Raw()
    content: Raw = Raw()


Content = str | list[Raw]
_counter = TokenCounter(TOKENS_PER_O200K)
peek = msgspec.json.Decoder(BlockFields).decode


def text_block(text: str) -> bytes:
    return msgspec.json.encode({"type": "text", "text": text})


def tool_call(call_id: str) -> bytes:
    call = {"type": "tool_use", "id": call_id, "name": "tool", "input": {"n": call_id}}
    return msgspec.json.encode(call)


def tool_result(call_id: str, text: str) -> bytes:
    return msgspec.json.encode({"type": "tool_result", "tool_use_id": call_id, "content": text})


def filler(tokens: int) -> str:
    """Text that the simulator bills as `tokens`, give or take two."""
    return _FILLER * max(round(tokens / TOKENS_PER_O200K / len(_FILLER)), 1)


def reminder(tokens: int) -> bytes:
    """Filler for a user turn, which no one will take for the person's words."""
    return text_block(f"<system-reminder>{filler(tokens)}</system-reminder>")


def revised(filler_block: bytes, revision: str) -> bytes:
    """Filler of about the same size that the cache holds to be different."""
    text = msgspec.json.decode(filler_block, type=_Visible).text.rpartition(" ")[2]
    return text_block(f"{xxh32_hexdigest(revision.encode())} {text}")


def stand_in_answer(stop_reason: str, number: int) -> bytes:
    """For recordings that keep how an answer ended but not what it said."""
    return tool_call(f"toolu_{number}") if stop_reason == "tool_use" else text_block("Done.")


def as_blocks(content: Content) -> list[bytes]:
    if isinstance(content, str):
        return [text_block(content)] if content else []
    return [bytes(block) for block in content]


def without_thinking(blocks: Iterable[bytes]) -> list[bytes]:
    """Only the provider can check a recorded signature, so thinking is never sent again."""
    return [block for block in blocks if not peek(block).is_thinking]


def stop_reason_of(answer: Sequence[bytes]) -> str:
    return "tool_use" if any(peek(block).type == "tool_use" for block in answer) else "end_turn"


def visible_tokens(blocks: Iterable[bytes | Raw]) -> int:
    """About what the simulator bills for these blocks."""
    tokens = 0
    for raw in blocks:
        block = msgspec.json.decode(raw, type=_Visible)
        content = bytes(block.content)
        text = block.text + bytes(block.input).decode()
        tokens += round(estimate_tokens(text) * TOKENS_PER_O200K)
        if block.type == "image":
            tokens += _IMAGE_TOKENS
        elif content.startswith((b"[", b'"')):
            tokens += visible_tokens(as_blocks(msgspec.json.decode(content, type=Content)))
    return tokens


def billed_tokens(block: bytes) -> int:
    """Exactly what the simulator bills for a block, or 0 for one that it would refuse."""
    return _counter.in_content(block)


def tool_tokens(tools: Iterable[bytes]) -> int:
    return sum(map(_counter.in_tool, tools))


def thought(thinking: Iterable[bytes]) -> int:
    """The size of the text that thinking blocks show, which is often none."""
    texts = (msgspec.json.decode(block, type=_Visible).thinking for block in thinking)
    return round(sum(map(estimate_tokens, texts)) * TOKENS_PER_O200K)


def unmarked(json: bytes) -> bytes:
    """A block or a tool without its cache marker."""
    fields = msgspec.json.decode(json, type=dict[str, Raw])
    fields.pop("cache_control", None)
    return msgspec.json.encode(fields)
