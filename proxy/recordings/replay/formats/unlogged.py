"""The calls that Claude Code makes and does not log: forks, and the request for a summary."""

from collections.abc import Iterator, Sequence
from typing import Literal

from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.logged_call import LoggedCall, turn_after
from proxy.recordings.replay.recording import CallKind


def _text(opening: str, tokens: int) -> bytes:
    return blocks.text_block(f"{opening} {blocks.filler(tokens)}")


# The sizes are those of Claude Code 2.1.358.
COMPACTION_REQUEST = _text("CRITICAL: Respond with TEXT ONLY.", 1700)
_FORKS = {
    "suggestion": (_text("[SUGGESTION MODE:", 490), _text("Next:", 10)),
    "recap": (_text("The user stepped away.", 190), _text("So far:", 60)),
}


def assume(call: LoggedCall, kind: CallKind, at: float | None) -> None:
    """Completes a call that extends a logged one."""
    previous = call.previous
    assert previous is not None
    call.kind, call.is_assumed, call.head = kind, True, previous.head
    call.session, call.agent, call.model = previous.session, previous.agent, previous.model
    call.at = max((t for t in (at, previous.answered_at, previous.at) if t), default=None)
    call.answer, call.is_relayed = [blocks.text_block("Done.")], previous.is_relayed


def fork_of(call: LoggedCall, kind: Literal["suggestion", "recap"], at: float | None) -> LoggedCall:
    question, answer = _FORKS[kind]
    fork = LoggedCall(f"{call.id}/{kind}", "", "", at, "", call, turn_after(call, {}, [question]))
    assume(fork, "fork", at)
    fork.answer = [answer]
    return fork


def suggestions(
    logged: Sequence[LoggedCall], assumed: Sequence[LoggedCall]
) -> Iterator[LoggedCall]:
    """A fork after each turn whose answer was in the cache before the next request was sent.

    Where no later request can tell, a turn is taken to be like the nearest one that shows.
    """
    following = {call.previous: call for call in reversed(logged) if not call.agent}
    ends = [call for call in logged if call.kind == "step" and not (call.agent or call.awaited)]
    shown = [_was_forked(call, following.get(call)) for call in ends]
    recapped = {call.previous for call in assumed if call.kind == "fork"}
    # A recap explains a cached answer too, and so says nothing of suggestions.
    shown = [None if call in recapped else each for call, each in zip(ends, shown, strict=True)]
    logged_forks = {call.previous for call in logged if call.agent and call.kind == "step"}
    is_forked = next((each for each in shown if each is not None), False)
    for call, each in zip(ends, shown, strict=True):
        is_forked = is_forked if each is None else each
        if is_forked and call not in logged_forks:
            yield fork_of(call, "suggestion", None)


def _was_forked(call: LoggedCall, following: LoggedCall | None) -> bool | None:
    if following is None or not (call.usage and following.usage):
        return None
    cached = call.usage.cache_read + call.usage.cache_write
    if following.usage.cache_read < cached:
        return None
    return following.usage.cache_read > call.usage.prompt
