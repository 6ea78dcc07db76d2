"""Recorded trims, and the cuts that they make in a prompt.

A trim is anchored to the point in the history at which it was made, and applies to every request
that contains that point. So a fork or a rewind from before it keeps the history that its own
thinking was signed over.

All of this is a stored format, the placeholders' words included: tests pin it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal
from weakref import WeakKeyDictionary

import msgspec
from xxhash import xxh3_64_digest, xxh3_128_digest

from proxy.prompt.blocks import THINKING, Block
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite, drops_unbound_thinking
from proxy.prompt.spans import Span

ENCODERS = ("trim/1", "trim/2")
"""The second adds `Trim.inputs`."""

_CLEARED = (
    "[tokenthrift: the output of this {tool} call, {characters:,} characters, was removed from "
    "the context to save space. Only this copy is affected. If you need it and the call is safe "
    "to repeat, call {tool} again with the same input.]"
)
_REFERENCE = (
    "[tokenthrift: this output is identical to that of your earlier {tool} call {target}, which "
    "is above in full, so it is not repeated here.]"
)
# A model copies the form of its own calls, so nothing of ours goes in one. The result explains.
_INPUT_CLEARED = (
    "[tokenthrift: this {tool} call was made with its full input, which was later removed from "
    "the context to save space. New calls need all their arguments. The output follows.]\n"
)
_BOTH_CLEARED = (
    "[tokenthrift: this {tool} call was made with its full input. That input and the output, "
    "{characters:,} characters, were later removed from the context to save space. Only this "
    "copy is affected. New calls need all their arguments.]"
)
_PLACEHOLDER_TOKENS, _NOTE_TOKENS, _EMPTIED_CALL_TOKENS = 50, 40, 20
_TRIM_BYTES, _NAME_BYTES = 400, 56


class Trim(msgspec.Struct, frozen=True, omit_defaults=True):
    """Results are named by `name_of`, and answers are counted from 1."""

    answers: int
    anchor: bytes
    cleared: tuple[bytes, ...] = ()
    references: tuple[tuple[bytes, bytes], ...] = ()
    """Each repeat, with the result that it points at."""
    restored: tuple[bytes, ...] = ()
    without_thinking: tuple[int, int] = (0, 0)
    """The answers, from the first up to but not including the second, that lose their thinking."""
    drop_block: bool = False
    """An open tool loop kept its thinking, which the provider must drop from now on."""
    inputs: tuple[bytes, ...] = ()
    """The results whose calls lose their input."""

    @property
    def encoder(self) -> str:
        return ENCODERS[bool(self.inputs)]

    @property
    def results(self) -> set[bytes]:
        """Those whose form it changes."""
        repeats = (repeat for repeat, _ in self.references)
        return {*self.cleared, *self.inputs, *self.restored, *repeats}


class Result(msgspec.Struct, frozen=True, gc=False):
    """A tool result that is wholly text, with the call that it answers."""

    number: int
    block: Block
    call: Block
    answer: int
    name: bytes
    call_number: int


class Cut(msgspec.Struct, frozen=True, gc=False):
    kind: Literal["cleared", "reference", "thinking", "input", "note"]
    rewrite: Rewrite


def anchor_of(prompt: Prompt, answers: int) -> bytes | None:
    """Identifies an answer and the message after it."""
    if not 0 < answers <= prompt.answers:
        return None
    section = prompt.answer_sections[answers - 1]
    return xxh3_128_digest(b"".join(s.identity for s in prompt.sections[section : section + 2]))


def applies_to(prompt: Prompt, trim: Trim) -> bool:
    return anchor_of(prompt, trim.answers) == trim.anchor


def trims_bytes(trims: Iterable[Trim]) -> int:
    """About what they keep in memory."""
    names = (len(t.cleared + t.inputs + t.restored) + 3 * len(t.references) for t in trims)
    return sum(_TRIM_BYTES + _NAME_BYTES * count for count in names)


def name_of(result: Block, earlier_twins: int) -> bytes:
    """Some clients use a tool ID again, and a re-read must not share the fate of the first."""
    return xxh3_64_digest(result.tool_id.encode() + result.content, earlier_twins)


_results: WeakKeyDictionary[Prompt, list[Result]] = WeakKeyDictionary()


def results_in(prompt: Prompt) -> Sequence[Result]:
    """Found once for each prompt, since planning and pricing both ask."""
    if prompt not in _results:
        _results[prompt] = _find_results(prompt)
    return _results[prompt]


def _find_results(prompt: Prompt) -> list[Result]:
    results, answer = [], 0
    calls: dict[str, int] = {}
    twins: dict[bytes, int] = {}
    for start, section in zip(prompt.starts, prompt.sections, strict=False):
        answer += section.role == "assistant"
        for number, block in enumerate(section.blocks, start):
            if block.kind == "tool_use":
                calls[block.tool_id] = number
            elif block.content and (call := calls.get(block.tool_id)) is not None:
                first = name_of(block, 0)
                earlier = twins[first] = twins.get(first, -1) + 1
                name = name_of(block, earlier) if earlier else first
                results.append(Result(number, block, prompt.blocks[call], answer, name, call))
    return results


class Trimmed:
    """A prompt under the trims that apply to it."""

    def __init__(self, prompt: Prompt, trims: Sequence[Trim]) -> None:
        self.trims = [trim for trim in trims if applies_to(prompt, trim)]
        self.drop_block = any(trim.drop_block for trim in self.trims)
        self.cleared: dict[bytes, int] = {}
        """By name, the answer at which each was cleared."""
        self.inputs: dict[bytes, int] = {}
        """The same for calls' inputs, by the name of the result."""
        self.references: dict[bytes, bytes] = {}
        self.orphans: list[Result] = []
        """References whose target has gone. They go in full, which needs a trim of its own."""
        self.cuts: list[Cut] = []
        self._prompt = prompt
        self._signatures = [b""]
        if self.trims:
            self._fold()
            cuts = [*self._cut_results(), *self._cut_thinking()]
            self.cuts = sorted(cuts, key=lambda cut: cut.rewrite.block)
            for cut in self.cuts:
                link = f"{cut.kind}{cut.rewrite.block}".encode()
                self._signatures.append(xxh3_64_digest(self._signatures[-1] + link))
        self._cut_blocks = [cut.rewrite.block for cut in self.cuts]

    def prefix_key(self, block: int) -> bytes:
        """`Prompt.prefix_key`, for the prompt as it is sent."""
        signature = self._signatures[bisect_right(self._cut_blocks, block)]
        return self._prompt.prefix_key(block) + signature

    def _fold(self) -> None:
        for trim in self.trims:
            self.references.update(trim.references)
            self.cleared.update(dict.fromkeys(trim.cleared, trim.answers))
            self.inputs.update(dict.fromkeys(trim.inputs, trim.answers))
            for name in (*trim.restored, *trim.cleared):
                self.references.pop(name, None)

    def _cut_results(self) -> Iterator[Cut]:
        whole: dict[bytes, Result] = {}
        emptied: set[int] = set()
        for result in results_in(self._prompt):
            tool, note = result.call.name, ""
            if result.name in self.inputs and result.call.input_span:
                note = _INPUT_CLEARED.format(tool=tool)
                if result.call_number not in emptied:  # A client may answer one call twice.
                    emptied.add(result.call_number)
                    yield Cut("input", _emptied_call(self._prompt, result))
            if result.name in self.cleared:
                words = _BOTH_CLEARED if note else _CLEARED
                text = words.format(tool=tool, characters=result.block.characters)
                yield Cut("cleared", _replaced(result, text))
            elif target := whole.get(self.references.get(result.name, b"")):
                text = _REFERENCE.format(tool=target.call.name, target=target.call.tool_id)
                yield Cut("reference", _replaced(result, note + text))
            else:
                whole[result.name] = result
                if note:
                    yield Cut("note", _prefixed(result, note))
                if result.name in self.references:
                    self.orphans.append(result)

    def _cut_thinking(self) -> Iterator[Cut]:
        prompt = self._prompt
        answers = {n for trim in self.trims for n in range(*trim.without_thinking)}
        if self.drop_block and not drops_unbound_thinking(prompt):
            # The provider will not drop what an open loop kept, and all later thinking rests on it.
            kept = min(trim.without_thinking[1] for trim in self.trims if trim.drop_block)
            answers.update(range(kept, prompt.answers + 1))
        for answer in answers:
            section = prompt.answer_sections[answer - 1]
            blocks = prompt.sections[section].blocks
            for position, block in enumerate(blocks):
                if block.kind in THINKING and (span := _with_its_comma(blocks, position)):
                    number = prompt.starts[section] + position
                    yield Cut("thinking", Rewrite(number, span, b"", "trim", block.tokens))


def _replaced(result: Result, text: str) -> Rewrite:
    span = result.block.content_span
    assert span is not None
    saved = result.block.tokens - _PLACEHOLDER_TOKENS
    return Rewrite(result.number, span, msgspec.json.encode(text), "trim", saved)


def _emptied_call(prompt: Prompt, result: Result) -> Rewrite:
    """All but the path goes. With only its long members gone, a copy could be a harmful call."""
    call, members = result.call, b""
    assert call.input_span is not None
    if call.file_span:
        start, end = prompt.in_body(result.call_number, call.file_span)
        members = b'"%s":%s' % (call.file_key.encode(), prompt.body[start:end])
    saved = call.tokens - _EMPTIED_CALL_TOKENS
    return Rewrite(result.call_number, call.input_span, b"{%s}" % members, "trim", saved)


def _prefixed(result: Result, note: str) -> Rewrite:
    """Inside the first text, so that a string and a list of one text still mean the same."""
    start = result.block.text_start
    literal = msgspec.json.encode(note)[1:-1]
    return Rewrite(result.number, (start, start), literal, "trim", -_NOTE_TOKENS)


def _with_its_comma(blocks: Sequence[Block], position: int) -> Span | None:
    """None if the message would be left empty."""
    start, end = blocks[position].span
    if any(block.kind not in THINKING for block in blocks[position + 1 :]):
        return start, blocks[position + 1].span[0]
    if any(block.kind not in THINKING for block in blocks[:position]):
        return blocks[position - 1].span[1], end
    return None


def as_sent(rewrites: Sequence[Rewrite], trimmed: Trimmed) -> list[Rewrite]:
    """All the changes to a prompt's blocks. A cut replaces any re-encoding of the same block."""
    cuts = {cut.rewrite.block: cut.rewrite for cut in trimmed.cuts}
    return [*(rewrite for rewrite in rewrites if rewrite.block not in cuts), *cuts.values()]
