"""Recognising a fork: a request that extends a conversation's prefix but never becomes part of it.

Prompt suggestions, recaps and side questions are forks. Each looks like the next user turn, so it
is told apart by what else it shows, and one that shows nothing is found out by the next request.
"""

import msgspec
from xxhash import xxh3_64_hexdigest

from proxy.planning.state import Conversation, PromptSummary
from proxy.prompt.clients import Caller, request_class
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.prompt.turn import in_tool_loop, trouble_in, typed_now

_OWN_STEPS = ("main", "subagent", "workflow")
"""The values of Claude Code's hint header for requests that a conversation keeps."""
_HEAD_FINGERPRINTS = 4 * FIRST_MESSAGE
_OPENING_CHARACTERS = 48
_SIGHTINGS_TO_LEARN = 2
_STUCK_AFTER_ROUNDS = 2
_KNOWN_OPENINGS = (
    b'"[SUGGESTION MODE',
    b'"The user stepped away',
    b'"<system-reminder>This is a side question',
)


def is_fork(caller: Caller, prompt: Prompt, conversation: Conversation, after_fork: bool) -> bool:
    """`after_fork` says that the last answer in the request was given to a fork."""
    last = conversation.last_prompt
    if last is None or not shares_prefix(prompt, last):
        return False
    if hint := request_class(caller):
        return hint not in _OWN_STEPS
    if _has_known_opening(prompt):
        return True
    if after_fork:
        # A fork may call tools. If the person answers it, or it is stuck, it was a turn after all.
        return in_tool_loop(prompt) and trouble_in(prompt).failed_rounds < _STUCK_AFTER_ROUNDS
    if last.marks_end and _caches_nothing_new(prompt, last):
        return True
    if not conversation.fork_openings or in_tool_loop(prompt):
        return False
    opening = opening_of(typed_now(prompt), caller)
    return conversation.fork_openings.get(opening, 0) >= _SIGHTINGS_TO_LEARN


def branch_of(conversation: Conversation, new_id: str) -> Conversation:
    """A copy that can go its own way. It has no pause under way, and nothing to keep alive."""
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(conversation), type=Conversation)
    copy.id, copy.leases, copy.waiting, copy.reuse_guess = new_id, {}, None, b""
    return copy


def shares_prefix(prompt: Prompt, last: PromptSummary) -> bool:
    """Whether a request with a conversation's history can also read that conversation's cache."""
    return (
        not prompt.thread
        and last.requested in ("", prompt.model)
        and last.fingerprints[:_HEAD_FINGERPRINTS] == prompt.fingerprints[:_HEAD_FINGERPRINTS]
    )


def marks_end(prompt: Prompt) -> bool:
    """Whether the client caches all that the user role has said in this request."""
    markers = prompt.client_markers
    said = (n for n in range(len(prompt.blocks) - 1, -1, -1) if _is_from_user(prompt, n))
    return bool(markers) and markers[-1].block >= next(said, 0)


def opening_of(typed: str, caller: Caller) -> str:
    """A hash of how a text starts. Short texts have none, since people repeat those."""
    words = typed[:_OPENING_CHARACTERS]
    if len(words) < _OPENING_CHARACTERS:
        return ""
    return xxh3_64_hexdigest(f"{caller.tenant}\0{words}".encode(errors="replace"))


def _has_known_opening(prompt: Prompt) -> bool:
    turn = range(prompt.starts[prompt.newest_turn], len(prompt.blocks))
    return any(
        prompt.body.startswith(_KNOWN_OPENINGS, prompt.in_body(number, span)[0])
        for number in turn
        if (span := prompt.blocks[number].text_span)
    )


def _caches_nothing_new(prompt: Prompt, last: PromptSummary) -> bool:
    """A client does not pay to cache a question that it will never send again."""
    if not prompt.client_markers:
        return False
    marked, turn = prompt.client_markers[-1].block, prompt.starts[prompt.newest_turn]
    if prompt.answers > last.answers:
        # A marker that has not moved on to the answer is a fixed one, as on a shared document.
        is_on_old_text = last.end_block < marked < turn
    else:
        is_on_old_text = marked == last.end_block or (prompt.previous_end < marked < turn)
    rest = range(max(marked + 1, turn), len(prompt.blocks))
    return is_on_old_text and any(
        prompt.blocks[n].kind == "text" and _is_from_user(prompt, n) for n in rest
    )


def _is_from_user(prompt: Prompt, block: int) -> bool:
    return prompt.sections[prompt.section_of(block)].role == "user"
