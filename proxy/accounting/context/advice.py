"""When a conversation would do better in a fresh context."""

from typing import Any

from proxy.ledger.observation import Reason
from proxy.planning.context_history import ContextHistory

FULL = 0.75
SAME_ERRORS = 5


def reasons_to_start_afresh(history: ContextHistory) -> tuple[Reason, ...]:
    reasons: tuple[Reason, ...] = ()
    if history.window and history.size > FULL * history.window:
        reasons += ("window_full",)
    if history.streak.length >= SAME_ERRORS:
        reasons += ("repeated_error",)
    return reasons


def advice_header(reasons: tuple[Reason, ...]) -> str:
    return "; ".join(("start_afresh", *reasons))


def advice_document(conversation: str, history: ContextHistory) -> dict[str, Any]:
    reasons = reasons_to_start_afresh(history)
    return {
        "version": 1,
        "conversation": conversation,
        "start_afresh": bool(reasons),
        "reasons": reasons,
        "prompt_tokens": history.size,
        "window_tokens": history.window or None,
        "fill": history.size / history.window if history.window else None,
        "same_error_streak": history.streak.length,
    }
