"""Where a conversation comes from: its project, its session, and any compaction before it."""

import re

from proxy.planning.context_history import ContextHistory
from proxy.prompt.blocks import salted_hash
from proxy.prompt.clients import Caller
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, Prompt

_SUMMARY_OPENINGS = (
    b'"This session is being continued from',
    b'"Another language model started to solve this problem',
)
_FOLDER_LABELS = (b"orking directory: ", b"<cwd>")
_FOLDER = re.compile(rb'(?:[^\\"<]|\\\\){1,500}')
_MESSAGES_WITH_SETTING = 3


def session_of(caller: Caller, conversation: str, salt: bytes) -> str:
    """Shared by a session's conversations and its subagents'."""
    session = caller.root_session
    return salted_hash(salt, f"{caller.tenant}\0{session}").hex()[:16] if session else conversation


def stand_in_for_project(caller: Caller, prompt: Prompt, salt: bytes) -> str:
    """The client, and a hash of the folder that it says it works in or else of its credential."""
    folder = _working_folder(prompt)
    return f"{caller.client}-{(salted_hash(salt, folder).hex() if folder else caller.tenant)[:6]}"


def follows_compaction(
    caller: Caller, prompt: Prompt, earlier: ContextHistory | None, is_first: bool
) -> bool:
    """For a history that starts anew. `earlier` is what came last in the same session."""
    if "x-claude-code-context-compacted" in caller.headers or (earlier and earlier.compacting):
        return True
    if prompt.is_opening:
        return _has_summary(prompt, len(prompt.sections))
    # With no earlier conversation, this one was compacted some time before we first saw it.
    return is_first and earlier is not None and _has_summary(prompt, FIRST_MESSAGE + 1)


def server_compaction_in(prompt: Prompt) -> int | None:
    """The block at which the provider's own summary took the place of all before it."""
    answer = prompt.starts[max(prompt.newest_turn - 1, FIRST_MESSAGE)]
    for number in range(answer, prompt.starts[prompt.newest_turn]):
        if prompt.blocks[number].kind == "compaction":
            return number
    return None


def _has_summary(prompt: Prompt, end: int) -> bool:
    return any(
        prompt.body.startswith(_SUMMARY_OPENINGS, prompt.in_body(number, span)[0])
        for number in range(prompt.starts[FIRST_MESSAGE], prompt.starts[end])
        if (span := prompt.blocks[number].text_span)
    )


def _working_folder(prompt: Prompt) -> str:
    last = min(FIRST_MESSAGE + _MESSAGES_WITH_SETTING, len(prompt.sections))
    for number in range(prompt.starts[SYSTEM], prompt.starts[last]):
        if span := prompt.blocks[number].text_span:
            start, end = prompt.in_body(number, span)
            for label in _FOLDER_LABELS:
                found = prompt.body.find(label, start, end)
                if found >= 0 and (folder := _FOLDER.match(prompt.body, found + len(label), end)):
                    return folder[0].decode(errors="replace").strip()
    return ""
