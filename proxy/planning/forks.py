"""Recognising a fork: a request that extends a conversation's prefix but never becomes part of it.

Prompt suggestions, recaps and side questions are forks. Each looks like the next user turn, so it
is told apart by what else it shows, and one that shows nothing is found out by the next request.
"""

import msgspec
from xxhash import xxh3_64_hexdigest

from proxy.planning.state import Conversation, Outline, Tenant
from proxy.prompt.clients import Caller, request_class
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.prompt.turn import in_tool_loop, typed_now

_OWN_STEPS = ("main", "subagent", "workflow")
"""The values of Claude Code's hint header for requests that a conversation keeps."""
_HEAD_FINGERPRINTS = 4 * FIRST_MESSAGE
_OPENING_CHARACTERS = 48
_SIGHTINGS_TO_LEARN = 2
_MAX_OPENINGS = 32


def is_fork(
    caller: Caller, prompt: Prompt, conversation: Conversation, tenant: Tenant, after_fork: bool
) -> bool:
    """`after_fork` says that the last answer in the request was given to a fork."""
    last, hint = conversation.outline, request_class(caller)
    if last is None or not shares_prefix(prompt, last):
        return False
    if hint and hint not in _OWN_STEPS:
        return True
    if after_fork:
        # A fork may call tools. If the person answers it, it was a turn after all.
        return not hint and in_tool_loop(prompt)
    if last.marks_end and _leaves_question_unmarked(prompt, last):
        return True
    return not hint and _has_learned_opening(prompt, tenant)


def branch_of(conversation: Conversation, new_id: str) -> Conversation:
    """A copy that can go its own way. It has no pause under way, and nothing to keep alive."""
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(conversation), type=Conversation)
    copy.id, copy.leases, copy.waiting, copy.bet = new_id, {}, None, b""
    return copy


def shares_prefix(prompt: Prompt, last: Outline) -> bool:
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


def opening_of(typed: str, tenant: Tenant) -> str:
    """A hash of how a text starts. Short texts have none, since people repeat those."""
    words = typed[:_OPENING_CHARACTERS]
    if len(words) < _OPENING_CHARACTERS:
        return ""
    return xxh3_64_hexdigest(f"{tenant.id}\0{words}".encode(errors="replace"))


def note_dropped_opening(tenant: Tenant, opening: str) -> None:
    """A turn that started like this was left out of the conversation's next request."""
    tenant.fork_openings[opening] = tenant.fork_openings.pop(opening, 0) + 1
    while len(tenant.fork_openings) > _MAX_OPENINGS:
        del tenant.fork_openings[next(iter(tenant.fork_openings))]


def _has_learned_opening(prompt: Prompt, tenant: Tenant) -> bool:
    if not tenant.fork_openings or in_tool_loop(prompt):
        return False
    opening = opening_of(typed_now(prompt), tenant)
    return tenant.fork_openings.get(opening, 0) >= _SIGHTINGS_TO_LEARN


def _leaves_question_unmarked(prompt: Prompt, last: Outline) -> bool:
    """A client does not pay to cache text that it will never send again."""
    if not prompt.client_markers:
        return False
    marked = prompt.client_markers[-1].block
    # After a new answer, a marker that has not moved is a fixed one, as on a shared document.
    if marked < last.end_block + (prompt.answers > last.answers):
        return False
    unmarked = range(max(marked + 1, prompt.starts[prompt.newest_turn]), len(prompt.blocks))
    return any(prompt.blocks[n].kind == "text" and _is_from_user(prompt, n) for n in unmarked)


def _is_from_user(prompt: Prompt, block: int) -> bool:
    return prompt.sections[prompt.section_of(block)].role == "user"
