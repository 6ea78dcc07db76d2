"""Arranges a client's flat list of messages into the turns that Claude accepts.

Every choice here depends only on what came earlier, so that a longer history translates to a
longer prompt with the same beginning. That keeps the cache and earlier thinking valid.
"""

import re
from collections import Counter, deque
from dataclasses import dataclass, field

from proxy.exact import Json, present
from proxy.server.dialects.content import is_blank, text_block
from proxy.server.dialects.seals import Fingerprint, Sealed

_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_IN_PLACE_OF_A_USER_TURN = "Continue."
_IN_PLACE_OF_A_RESULT = "This call has no result."


@dataclass(slots=True)
class _Exchange:
    """What the client said, and then what the model answered."""

    results: list[Json] = field(default_factory=list)
    said: list[Json] = field(default_factory=list)
    instructions: list[Json] = field(default_factory=list)
    answer: list[Json | Sealed] = field(default_factory=list)
    answered: bool = False


class Conversation:
    def __init__(self) -> None:
        self.system: list[Json] = []
        self._exchanges: list[_Exchange] = []
        self._open_calls: dict[str, deque[str]] = {}
        self._id_uses: Counter[str] = Counter()

    def instruct(self, blocks: list[Json]) -> None:
        """Only instructions ahead of the first turn are `system`; later ones stay in place."""
        if blocks := [block for block in blocks if not is_blank(block)]:
            (self._asking().instructions if self._exchanges else self.system).extend(blocks)

    def say(self, blocks: list[Json]) -> None:
        if blocks := [block for block in blocks if not is_blank(block)]:
            self._asking().said.extend(blocks)

    def answer(self, blocks: list[Json]) -> None:
        if blocks := [block for block in blocks if not is_blank(block)]:
            self._answering().answer.extend(blocks)

    def restore(self, sealed: Sealed) -> None:
        if self._exchanges:
            self._exchanges[-1].answer.append(sealed)

    def call(self, call_id: str, name: str, arguments: Json) -> None:
        exchange = self._answering()
        unique_id = self._unique_id(call_id)
        self._open_calls.setdefault(call_id, deque()).append(unique_id)
        exchange.answer.append(
            {"type": "tool_use", "id": unique_id, "name": name, "input": arguments}
        )

    def result(self, call_id: str, blocks: list[Json]) -> None:
        waiting = self._open_calls.get(call_id)
        if not waiting:
            self.say([text_block(f"Result of the tool call {call_id}:"), *blocks])
            return
        self._asking().results.append(_tool_result(waiting.popleft(), blocks))

    def messages(self, prefix: Fingerprint, *, system_role: bool) -> list[Json]:
        """The finished turns. `prefix` holds the tools and `system`, and gains every block."""
        # Current models refuse a prompt that ends on their own turn.
        self._close_calls(self._asking())
        messages = []
        for exchange in self._exchanges:
            asked = exchange.results + exchange.said
            instructions = exchange.instructions
            if not system_role:
                asked, instructions = asked + [_reminder(block) for block in instructions], []
            asked = asked or [text_block(_IN_PLACE_OF_A_USER_TURN)]
            for role, blocks in (("user", asked), ("system", instructions)):
                for block in blocks:
                    prefix.add(role, block)
                if blocks:
                    messages.append({"role": role, "content": blocks})
            if exchange.answered:
                messages.append({"role": "assistant", "content": _valid(exchange.answer, prefix)})
        return messages

    def _asking(self) -> _Exchange:
        if not self._exchanges or self._exchanges[-1].answered:
            self._exchanges.append(_Exchange())
        self._exchanges[-1].answer.clear()  # Thinking that led to no answer.
        return self._exchanges[-1]

    def _answering(self) -> _Exchange:
        exchange = self._exchanges[-1] if self._exchanges else self._asking()
        if not exchange.answered:
            self._close_calls(exchange)
            exchange.answered = True
        return exchange

    def _close_calls(self, exchange: _Exchange) -> None:
        for waiting in self._open_calls.values():
            for call_id in waiting:
                result = _tool_result(call_id, [text_block(_IN_PLACE_OF_A_RESULT)])
                exchange.results.append(result | {"is_error": True})
        self._open_calls.clear()

    def _unique_id(self, call_id: str) -> str:
        """Other providers' IDs can repeat, or hold characters that Claude refuses."""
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
    return present(
        type="tool_result",
        tool_use_id=call_id,
        content=content,
        cache_control=markers[-1] if markers else None,
    )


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
