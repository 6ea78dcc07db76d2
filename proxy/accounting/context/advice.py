"""When a conversation would do better in a fresh context."""

from typing import Any

from proxy.ledger.observation import Reason
from proxy.planning.context_history import ContextHistory

FULL = 0.75
SAME_ERRORS = 5


def reasons_to_start_afresh(trail: ContextHistory) -> tuple[Reason, ...]:
    reasons: tuple[Reason, ...] = ()
    if trail.window and trail.size > FULL * trail.window:
        reasons += ("window_full",)
    if trail.streak.length >= SAME_ERRORS:
        reasons += ("repeated_error",)
    return reasons


def advice_header(reasons: tuple[Reason, ...]) -> str:
    return "; ".join(("start_afresh", *reasons))


def advice_document(conversation: str, trail: ContextHistory) -> dict[str, Any]:
    reasons = reasons_to_start_afresh(trail)
    return {
        "version": 1,
        "conversation": conversation,
        "start_afresh": bool(reasons),
        "reasons": reasons,
        "prompt_tokens": trail.size,
        "window_tokens": trail.window or None,
        "fill": trail.size / trail.window if trail.window else None,
        "same_error_streak": trail.streak.length,
    }
