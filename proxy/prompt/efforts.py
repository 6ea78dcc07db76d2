"""Effort levels: the client's own, and the messages that the gateway inserts to change them.

An inserted message follows a user turn, and belongs to every request that contains that turn.
`EffortChange` and the message's bytes are a stored format.
"""

from collections.abc import Iterable

import msgspec

from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.prompt.spans import Splice
from routing_rules.catalogue import Model
from routing_rules.vocabulary import EFFORTS, Effort

ENCODER = "effort/1"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"
EFFORT_BETAS = frozenset({EFFORT_BETA, "per-turn-control-2026-07-01"})
"""Either one allows the message."""

_MESSAGE = b'{"role":"system","content":[],"output_config":{"effort":"%b"}}'


class EffortChange(msgspec.Struct, frozen=True, array_like=True):
    """An inserted message, which comes just before one answer."""

    answers: int
    """How many answers come before it."""
    anchor: bytes
    level: Effort


def anchor_at(prompt: Prompt, answers: int) -> bytes:
    """Identifies the messages up to the end of the turn that follows so many answers."""
    return prompt.history_key(_end_of_turn(prompt, answers)) if answers <= prompt.answers else b""


def contained_in(prompt: Prompt, changes: Iterable[EffortChange]) -> list[EffortChange]:
    possible = [change for change in changes if change.answers <= prompt.answers]
    turns = sorted({change.answers for change in possible})
    keys = prompt.history_keys(_end_of_turn(prompt, answers) for answers in turns)
    anchors = dict(zip(turns, keys, strict=True))
    return [change for change in possible if anchors[change.answers] == change.anchor]


def has_new_input(prompt: Prompt, answers: int) -> bool:
    """Whether a message at the end of that turn would apply to it. Tool results are not enough."""
    start = prompt.answer_sections[answers - 1] + 1 if answers else FIRST_MESSAGE
    sections = prompt.sections[start : _end_of_turn(prompt, answers)]
    return any(b.kind != "tool_result" for s in sections if s.role == "user" for b in s.blocks)


def signature_after(prompt: Prompt, answers: int) -> str:
    """The signature of the thinking that opens the answer to that turn, if it has any."""
    number = prompt.starts[prompt.answer_sections[answers]] if answers < prompt.answers else None
    if number is None or number >= len(prompt.blocks) or prompt.blocks[number].kind != "thinking":
        return ""
    return str(prompt.value_in(number, prompt.blocks[number].span).get("signature") or "")


def client_level(prompt: Prompt) -> Effort | None:
    """The level that the client asks for now, if it names one."""
    return _client_level(prompt, (message.effort for message in reversed(prompt.unusual_messages)))


def inserted_level(prompt: Prompt, changes: Iterable[EffortChange]) -> Effort | None:
    """The level that our last message set, unless the client has set one after it."""
    last = max(changes, key=lambda change: change.answers, default=None)
    if last is None:
        return None
    later = prompt.sections[_end_of_turn(prompt, last.answers) :]
    return None if any(section.effort for section in later) else last.level


def restoring(
    prompt: Prompt, last: EffortChange, answers: int, model: Model | None
) -> EffortChange | None:
    """The message that gives a later turn the client's level back, if `last` has set another."""
    since, end = _end_of_turn(prompt, last.answers), _end_of_turn(prompt, answers)
    if any(section.effort for section in prompt.sections[since:end]):
        return None
    level = _client_level(prompt, (section.effort for section in reversed(prompt.sections[:since])))
    level = level or (model.default_effort if model else "high")
    return None if level == last.level else EffortChange(answers, anchor_at(prompt, answers), level)


def is_lower(level: Effort, other: Effort) -> bool:
    return EFFORTS.index(level) < EFFORTS.index(other)


def takes_effort_messages(prompt: Prompt, model: Model | None) -> bool:
    """False where they would be refused. They are then left out, the old ones too."""
    if model is None or not (model.per_message_effort and model.system_messages):
        return False
    thinking = prompt.option("thinking", "type")
    return thinking == "adaptive" or (thinking is None and model.thinks_by_default)


def splice_for(prompt: Prompt, change: EffortChange) -> Splice:
    message = _MESSAGE % change.level.encode()
    if change.answers < prompt.answers:
        start = prompt.start_of_message(prompt.answer_sections[change.answers])
        return Splice(start, start, message + b",")
    end = prompt.fields["messages"][1] - 1
    return Splice(end, end, b"," + message)


def _client_level(prompt: Prompt, newest_first: Iterable[str]) -> Effort | None:
    """The first level that one of the client's messages sets, or else the request's."""
    level = next(filter(None, newest_first), None) or prompt.option("output_config", "effort")
    return next((known for known in EFFORTS if known == level), None)


def _end_of_turn(prompt: Prompt, answers: int) -> int:
    return prompt.answer_sections[answers] if answers < prompt.answers else len(prompt.sections)
