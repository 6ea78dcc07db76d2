"""Which lines of which files have been read. Agents page through files, and that is no rework."""

import re
from struct import Struct
from typing import NamedTuple

from proxy.accounting.context.rounds import ToolCall
from proxy.planning.context_history import MARK_SIZE
from proxy.prompt.prompt import Prompt

_PACKED = Struct(f">{MARK_SIZE}sII")
_FIRST_LINE = re.compile(rb'"(?:offset|start_?[lL]ine|view_range)"\s*:[\s\["]*([0-9]{1,9})')


class Lines(NamedTuple):
    """Sets of these are kept packed end to end, which costs nothing to store."""

    file: bytes
    start: int
    end: int

    def share_in(self, known: bytes) -> float:
        ranges, at = [], known.find(self.file)
        while at >= 0:
            if at % _PACKED.size == 0:
                ranges.append(_PACKED.unpack_from(known, at)[1:])
            at = known.find(self.file, at + 1)
        covered, reached = 0, self.start
        for start, end in sorted(ranges):
            covered += max(min(end, self.end) - max(start, reached), 0)
            reached = max(reached, end)
        return covered / (self.end - self.start)

    def added_to(self, known: bytes, most: int) -> bytes:
        """The oldest go."""
        return known[-(most - 1) * _PACKED.size :] + _PACKED.pack(*self)


def lines_read(prompt: Prompt, step: ToolCall) -> Lines:
    """From where the call asked to start, as many as came back."""
    asked = _FIRST_LINE.search(prompt.body, *prompt.in_body(step.call_number, step.call.span))
    start = max(int(asked[1]), 1) if asked else 1
    breaks = prompt.body.count(b"\\n", *prompt.in_body(step.result_number, step.result.span))
    return Lines(step.call.file[:MARK_SIZE], start, start + breaks + 1)
