"""What the conversation's latest steps show: what the person typed, and how the tools fared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from proxy.prompt.blocks import Block
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, Prompt
from routing_rules.catalogue import Model
from routing_rules.classifier import typed_text

ROUNDS_EXAMINED = 32
_NEAR_BLOCKS = 32
"""A call is nearly always this close to its result, which saves a pass over the history."""
_QUEUED = re.compile(
    r"The user sent a new message while you were working:"
    r"(.*?)(?:\n\n(?=IMPORTANT|This is)|</system-|\Z)",
    re.DOTALL,
)
"""How Claude Code passes on what the person types in the middle of a turn."""


@dataclass(frozen=True, slots=True)
class Trouble:
    failed_rounds: int
    """The latest rounds, in a row, in which every tool call failed."""
    blind_retries: int
    """How many of those repeated, unchanged, a call that had just failed."""


def typed_now(prompt: Prompt) -> str:
    sections = range(prompt.newest_turn, len(prompt.sections))
    return "\n".join(filter(None, (_typed_in(prompt, section) for section in sections)))


def typed_before(prompt: Prompt) -> Iterator[str]:
    """Earlier prompts, newest first."""
    for section in range(prompt.newest_turn - 1, SYSTEM, -1):
        if typed := _typed_in(prompt, section):
            yield typed


def last_answer(prompt: Prompt) -> str:
    return "\n".join(prompt.texts(prompt.newest_turn - 1)) if prompt.answers else ""


def in_tool_loop(prompt: Prompt) -> bool:
    """Whether the model is part-way through an answer: results are back, or its turn is open."""
    turn = prompt.blocks_of_turn()
    return not turn or any(block.kind == "tool_result" for block in turn)


def thinking_kept_from(prompt: Prompt, model: Model) -> int:
    """The first section whose thinking the model can be given."""
    if model.keeps_earlier_thinking:
        return 0
    for index in range(len(prompt.sections) - 1, FIRST_MESSAGE, -1):
        section = prompt.sections[index]
        if section.role == "user" and all(b.kind != "tool_result" for b in section.blocks):
            return index
    return 0


def trouble_in(prompt: Prompt) -> Trouble:
    failed_rounds = blind_retries = 0
    later_calls: set[bytes] = set()
    for calls, results in islice(_rounds(prompt), ROUNDS_EXAMINED):
        if not results or not all(result.failed for result in results):
            break
        failed_rounds += 1
        blind_retries += bool(calls & later_calls)
        later_calls = calls
    return Trouble(failed_rounds, blind_retries)


def tool_called(prompt: Prompt, result_number: int) -> str | None:
    """The name of the tool that a result answers, or None if its call is not in the request."""
    tool_id = prompt.blocks[result_number].tool_id
    for number in range(result_number - 1, max(result_number - _NEAR_BLOCKS, -1), -1):
        block = prompt.blocks[number]
        if block.kind == "tool_use" and block.tool_id == tool_id:
            return block.name
    return prompt.tools_called.get(result_number)


def _typed_in(prompt: Prompt, section: int) -> str:
    role = prompt.sections[section].role
    texts = prompt.texts(section) if role in ("user", "system") else []
    typed = [typed_text(text) for text in texts if role == "user"]
    queued = [found[1].strip() for text in texts for found in _QUEUED.finditer(text)]
    return "\n".join(filter(None, dict.fromkeys([*typed, *queued])))


def _rounds(prompt: Prompt) -> Iterator[tuple[set[bytes], list[Block]]]:
    """Each assistant message's calls, with the results that followed, newest first."""
    results: list[Block] = []
    for index in range(len(prompt.sections) - 1, FIRST_MESSAGE - 1, -1):
        section = prompt.sections[index]
        if section.role == "assistant":
            yield {block.call for block in section.blocks if block.call}, results
            results = []
        else:
            results += [block for block in section.blocks if block.kind == "tool_result"]
