"""The points of a history at which a trim can be made, and the names that they are stored under.

Point `n` is the `n`th answer with the message after it. The names are a stored format.
"""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.prompt.trims import Trim, anchor_of


def points_in(prompt: Prompt) -> range:
    """Those that have a tool result to trim."""
    if prompt.first_result is None:
        return range(0)
    answers_before = bisect_left(prompt.answer_sections, prompt.section_of(prompt.first_result))
    return range(max(answers_before, 1), prompt.answers + 1)


def histories_at(prompt: Prompt, points: range) -> Iterator[bytes]:
    """Identifies each point by all the messages up to it."""
    return prompt.history_keys(prompt.answer_sections[point - 1] + 2 for point in points)


def surroundings_of(prompt: Prompt, points: range) -> Iterator[str]:
    """Identifies each point by its own messages, the last tool result and how far back that is."""
    start = next((n for n in range(points.start, 0, -1) if _result_at(prompt, n)), 1)
    tool_id, distance = "", 0
    for point in range(start, points.stop):
        own = _result_at(prompt, point)
        tool_id, distance = (own, 0) if own else (tool_id, distance + 1)
        if point in points:
            yield f"{(anchor_of(prompt, point) or b'').hex()}\0{distance}\0{tool_id}"


def moved(trim: Trim, point: int) -> Trim:
    """The trim in a history that has lost or gained answers before its point."""
    begin, end = (n and max(n + point - trim.answers, 1) for n in trim.without_thinking)
    return replace(trim, answers=point, without_thinking=(begin, end))


def log_key(prompt: Prompt) -> str:
    """What the first release filed a conversation's trims under."""
    tool_id = prompt.blocks[prompt.first_result or 0].tool_id
    return f"{prompt.sections[FIRST_MESSAGE].identity.hex()}\0{tool_id}"


def _result_at(prompt: Prompt, point: int) -> str:
    after = prompt.answer_sections[point - 1] + 1
    blocks = (block for section in prompt.sections[after : after + 1] for block in section.blocks)
    return next((block.tool_id for block in blocks if block.kind == "tool_result"), "")
