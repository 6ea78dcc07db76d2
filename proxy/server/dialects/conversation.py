"""Translates a client's flat list of messages into the blocks and turns that Claude accepts.

Every choice here depends only on what came earlier, so that a longer history translates to a
longer prompt with the same beginning. That keeps the cache and earlier thinking valid.
"""

import re
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.exact import Json, present
from proxy.server.dialects import media
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.seals import Fingerprint, Sealed

ANTHROPIC_FORMAT = "anthropic_format"
"""The name of the change when parts of a request are already in Claude's shape."""

_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_IN_PLACE_OF_A_USER_TURN = "Continue."
_IN_PLACE_OF_A_RESULT = "This call has no result."


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def is_blank(block: Json) -> bool:
    """Whether a block is text of only white space, which Claude refuses."""
    return block["type"] == "text" and not block["text"].strip()


def read_content(
    holder: Fields, name: str, take: Callable[[Fields], bool] = lambda part: False
) -> list[Json]:
    """The blocks of a string or of a list of parts, less the parts that `take` deals with."""
    content = holder.any(name)
    if isinstance(content, str):
        blocks = [text_block(content)]
    elif content is None or isinstance(content, list):
        parts = (part for part in holder.children(name) if not take(part))
        blocks = [keep_marker(part, _block(part)) for part in parts]
    else:
        raise holder.refusal(name, "must be a string or an array of parts")
    if blocks:
        keep_marker(holder, blocks[-1])
    return blocks


def read_text(
    holder: Fields, name: str, take: Callable[[Fields], bool] = lambda part: False
) -> list[Json]:
    blocks = read_content(holder, name, take)
    if any(block["type"] != "text" for block in blocks):
        raise holder.refusal(name, "can hold only text in this role")
    return blocks


def keep_marker(source: Fields, block: Json) -> Json:
    """Copies a cache marker to the block, for clients that set Claude's markers themselves."""
    if marker := source.get("cache_control", dict):
        block["cache_control"] = marker
    return block


def _block(part: Fields) -> Json:
    match part.need("type", str):
        case "text" | "input_text" | "output_text":
            return text_block(part.need("text", str))
        case "refusal" | "encrypted_content" as kind:
            # What one Codex agent sends another is encrypted only when OpenAI's model wrote it.
            return text_block(part.need(kind, str))
        case "image_url" if isinstance(part.any("image_url"), dict):
            return media.image_block(part.child("image_url"), "url")
        case "image_url" | "input_image":
            return media.image_block(part, "image_url")
        case "file":
            return media.file_block(part.child("file"))
        case "input_file":
            return media.file_block(part)
        case "image" | "document":
            part.note_adapted(ANTHROPIC_FORMAT)
            return media.anthropic_block(part)
    raise part.unsupported("type")


@dataclass(slots=True)
class _Turn:
    """A user turn and the assistant turn that answers it."""

    results: list[Json] = field(default_factory=list)
    said: list[Json] = field(default_factory=list)
    instructions: list[Json] = field(default_factory=list)
    answer: list[Json | Sealed] = field(default_factory=list)
    answered: bool = False


class TurnBuilder:
    def __init__(self) -> None:
        self.system: list[Json] = []
        self.adapted: list[str] = []
        self._turns: list[_Turn] = []
        self._open_calls: dict[str, deque[str]] = {}
        self._id_uses: Counter[str] = Counter()

    def instruct(self, blocks: list[Json]) -> None:
        """Adds instructions: to `system` before the first turn, and in place after it."""
        if blocks := [block for block in blocks if not is_blank(block)]:
            (self._asking().instructions if self._turns else self.system).extend(blocks)

    def say(self, blocks: list[Json]) -> None:
        if blocks := [block for block in blocks if not is_blank(block)]:
            self._asking().said.extend(blocks)

    def answer(self, blocks: list[Json]) -> None:
        if blocks := [block for block in blocks if not is_blank(block)]:
            self._answering().answer.extend(blocks)

    def restore(self, sealed: Sealed) -> None:
        if self._turns:
            self._turns[-1].answer.append(sealed)

    def call(self, call_id: str, name: str, arguments: Json) -> None:
        turn = self._answering()
        unique_id = self._unique_id(call_id)
        if unique_id != call_id:
            self.adapted.append("call_id")
        self._open_calls.setdefault(call_id, deque()).append(unique_id)
        turn.answer.append({"type": "tool_use", "id": unique_id, "name": name, "input": arguments})

    def result(self, call_id: str, blocks: list[Json], *, is_error: bool = False) -> None:
        waiting = self._open_calls.get(call_id)
        if not waiting:
            self.adapted.append("tool_result")
            self.say([text_block(f"Result of the tool call {call_id}:"), *blocks])
            return
        result = _tool_result(waiting.popleft(), blocks)
        self._asking().results.append(result | present(is_error=is_error or None))

    def messages(self, prefix: Fingerprint, *, system_role: bool) -> list[Json]:
        """The finished turns. `prefix` holds the tools and `system`, and gains every block."""
        # Current models refuse a prompt that ends on their own turn.
        self._close_calls(self._asking())
        messages = []
        for turn in self._turns:
            asked = turn.results + turn.said
            instructions = turn.instructions
            if not system_role:
                asked, instructions = asked + [_reminder(block) for block in instructions], []
            if not asked:
                self.adapted.append("user_turn")
                asked = [text_block(_IN_PLACE_OF_A_USER_TURN)]
            for role, blocks in (("user", asked), ("system", instructions)):
                for block in blocks:
                    prefix.add(role, block)
                if blocks:
                    messages.append({"role": role, "content": blocks})
            if turn.answered:
                messages.append({"role": "assistant", "content": _valid(turn.answer, prefix)})
        return messages

    def _asking(self) -> _Turn:
        if not self._turns or self._turns[-1].answered:
            self._turns.append(_Turn())
        self._turns[-1].answer.clear()  # Thinking that led to no answer.
        return self._turns[-1]

    def _answering(self) -> _Turn:
        turn = self._turns[-1] if self._turns else self._asking()
        if not turn.answered:
            self._close_calls(turn)
            turn.answered = True
        return turn

    def _close_calls(self, turn: _Turn) -> None:
        for waiting in self._open_calls.values():
            for call_id in waiting:
                result = _tool_result(call_id, [text_block(_IN_PLACE_OF_A_RESULT)])
                turn.results.append(result | {"is_error": True})
                self.adapted.append("tool_result")
        self._open_calls.clear()

    def _unique_id(self, call_id: str) -> str:
        """A call ID that Claude accepts. Other providers' can repeat, or hold other characters."""
        unique_id = _NOT_IN_AN_ID.sub("_", call_id) or "call"
        while True:
            self._id_uses[unique_id] += 1
            if self._id_uses[unique_id] == 1:
                return unique_id
            unique_id = f"{unique_id}_{self._id_uses[unique_id]}"


def _tool_result(call_id: str, blocks: list[Json]) -> Json:
    markers = [block.pop("cache_control") for block in blocks if "cache_control" in block]
    content: str | list[Json]
    if len(blocks) == 1 and blocks[0]["type"] == "text":
        content = blocks[0]["text"]
    else:
        content = [block for block in blocks if not is_blank(block)] or ""
    marker = markers[-1] if markers else None
    return present(type="tool_result", tool_use_id=call_id, content=content, cache_control=marker)


def _reminder(block: Json) -> Json:
    return block | {"text": f"<system-reminder>\n{block['text']}\n</system-reminder>"}


def _valid(answer: list[Json | Sealed], prefix: Fingerprint) -> list[Json]:
    """An answer with those of its sealed blocks that still follow what they were made after."""
    while isinstance(answer[-1], Sealed):
        answer.pop()  # A turn may not end on thinking.
    blocks = []
    for part in answer:
        if isinstance(part, Sealed) and not part.fits(prefix):
            continue
        for block in part.blocks if isinstance(part, Sealed) else [part]:
            prefix.add("assistant", block)
            blocks.append(block)
    return blocks
