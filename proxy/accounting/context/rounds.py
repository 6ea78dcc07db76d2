"""The newest tool round: its errors, retries, recoveries and re-reads."""

import re
from typing import NamedTuple

from xxhash import xxh32_digest

from proxy.ledger.observation import Work
from proxy.planning.context_history import (
    COMPARED_ROUNDS,
    MARK_SIZE,
    ContextHistory,
    Failure,
    Streak,
)
from proxy.prompt.blocks import Block
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt

RECOVERY_ROUNDS = 3
MAX_TOOL_NAME = 128

_STREAK_ENDS_AFTER = 5
_MAX_OPEN_FAILURES = 64
_ERROR_END_BYTES = 1024
# Durations, times of day and addresses differ between two runs that fail in the same way.
_INCIDENTAL = re.compile(rb"[0-9](?:[0-9]*(?:\.[0-9]+| ?m?s\b|(?::[0-9]{2}){2})|x[0-9a-f]{6,})")
_UNSEEN_CALL = Block("tool_use", 0, (0, 0))


class ToolCall(NamedTuple):
    """A tool call and its result, with their numbers in the prompt."""

    tool: str
    call: Block
    call_number: int
    result: Block
    result_number: int


def newest_calls(prompt: Prompt) -> list[ToolCall]:
    """A server-held thread sends results without their calls, so those steps have no tool."""
    blocks, turn = prompt.blocks, prompt.starts[prompt.newest_turn]
    answer = prompt.starts[max(prompt.newest_turn - 1, FIRST_MESSAGE)]
    calls = {blocks[number].tool_id: number for number in range(answer, turn)}
    steps = []
    for number in range(turn, len(blocks)):
        result = blocks[number]
        if result.kind == "tool_result":
            asked = calls.get(result.tool_id)
            call = _UNSEEN_CALL if asked is None else blocks[asked]
            steps.append(ToolCall(call.name[:MAX_TOOL_NAME], call, asked or 0, result, number))
    return steps


def count_round(history: ContextHistory, steps: list[ToolCall], reads: int, rereads: int) -> Work:
    work = Work(1, len(steps), reads, rereads)
    failures = []
    if history.failures:
        just_failed = {failure.call for failure in history.failures if not failure.rounds_ago}
        work.blind_retries = sum(s.call.call[:MARK_SIZE] in just_failed - {b""} for s in steps)
        working = {step.tool for step in steps if not step.result.failed}
        for failure in history.failures:
            if failure.tool in working:
                work.recovered += 1
            elif failure.rounds_ago + 1 == RECOVERY_ROUNDS:
                work.unrecovered += 1
            else:
                failures.append(Failure(failure.tool, failure.call, failure.rounds_ago + 1))
    for step in steps:
        if step.result.failed:
            work.errors += 1
            failures.append(Failure(step.tool, step.call.call[:MARK_SIZE]))
    history.failures = tuple(failures[-_MAX_OPEN_FAILURES:])
    history.recent = (*history.recent[1 - COMPARED_ROUNDS :], work)
    return work


def next_streak(streak: Streak, prompt: Prompt, steps: list[ToolCall]) -> Streak:
    """Other tools may work in between: an edit does, between two runs of a failing test."""
    errors = {_error_mark(prompt, step): step.tool for step in steps if step.result.failed}
    if streak.error in errors:
        return Streak(streak.error, streak.tool, streak.length + 1)
    if errors:
        return Streak(*errors.popitem(), length=1)
    is_over = streak.requests_ago + 1 >= _STREAK_ENDS_AFTER
    if not streak.length or is_over or any(step.tool == streak.tool for step in steps):
        return Streak()
    return Streak(streak.error, streak.tool, streak.length, streak.requests_ago + 1)


def _error_mark(prompt: Prompt, step: ToolCall) -> bytes:
    if step.result.content_span is None:
        return xxh32_digest(step.call.call)
    start, end = prompt.in_body(step.result_number, step.result.content_span)
    source = prompt.body[start:end]
    if len(source) <= 4 * _ERROR_END_BYTES:
        return xxh32_digest(_INCIDENTAL.sub(b"", source))
    # Cut again after the removals, whose lengths vary.
    head = _INCIDENTAL.sub(b"", source[: 2 * _ERROR_END_BYTES])[:_ERROR_END_BYTES]
    tail = _INCIDENTAL.sub(b"", source[-2 * _ERROR_END_BYTES :])[-_ERROR_END_BYTES:]
    return xxh32_digest(head + tail)
