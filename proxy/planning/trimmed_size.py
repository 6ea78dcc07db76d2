"""The billed size of a prompt after a new trim. Hidden thinking is far larger than it looks."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.prompt.variant import Content


class Thought(NamedTuple):
    """One answer's thinking."""

    block: int
    estimated: int
    billed: int


def size_after_trim(
    before: Content, billed_before: int, after: Content, thoughts: Sequence[Thought]
) -> int:
    """Thinking counts as it was billed, and the rest shrinks as its estimate does."""
    (text, thinking), (text_left, thinking_left) = (_split(c, thoughts) for c in (before, after))
    if thinking >= billed_before:  # The provider cannot be keeping it.
        thinking = thinking_left = 0
    return round((billed_before - thinking) * text_left / max(text, 1)) + thinking_left


def _split(content: Content, thoughts: Sequence[Thought]) -> tuple[int, int]:
    """The estimated tokens outside those thoughts, and the billed tokens in them."""
    removed = {cut.rewrite.block for cut in content.trimmed.cuts}
    sent = [thought for thought in thoughts if thought.block not in removed]
    return content.tokens - sum(t.estimated for t in sent), sum(t.billed for t in sent)
