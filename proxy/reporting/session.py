"""One session's calls in a line, and as JSON, for the status line."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from proxy.accounting.context.advice import FULL
from proxy.ledger.observation import Observation, Reason
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.reporting.display import counted, dollars
from routing_rules.vocabulary import CLASS_RULES

_WHY = {
    **{rule: f"task: {name.replace('_', ' ')}" for name, rule in CLASS_RULES.items()},
    "budget": "capped by a budget",
    "chosen-model": "your choice",
    "continuing": "same task",
    "correction": "after your correction",
    "escalation": "moved up after a failure",
    "fallback": "the routed request was not served",
    "more-thought": "you asked for more thought",
    "observe": "observing only",
    "override": "your choice",
    "pin": "pinned",
    "plan-mode": "plan mode",
    "resting": "routing is at its loss limit",
    "routing-off": "routing is off",
    "unknown-model": "as requested",
    "unread": "as requested",
}
_ADVICE: dict[Reason, str] = {
    "window_full": "the context is nearly full",
    "repeated_error": "the same error keeps coming back",
}


class SessionSummary(NamedTuple):
    """The sums of every call, and the main agent's newest answer and compaction."""

    billed: Totals = Totals()
    notional: Totals = Totals()
    answer: CallRecord | None = None
    compacted_at: float = float("-inf")

    def plus(self, calls: Sequence[CallRecord]) -> "SessionSummary":
        billed = [Totals.of(call) for call in calls if not call.subscription]
        notional = [Totals.of(call) for call in calls if call.subscription]
        served = list(filter(_is_served, [*filter(None, [self.answer]), *calls]))
        answers = [call for call in reversed(served) if call.role == "main"]
        return SessionSummary(
            Totals.sum([self.billed, *billed]),
            Totals.sum([self.notional, *notional]),
            max(answers, key=lambda call: call.at, default=None),
            max([self.compacted_at, *(call.at for call in served if call.role == "compaction")]),
        )


def session_status(summary: SessionSummary, client_window: int = 0) -> dict[str, Any]:
    billed, notional, answer, compacted_at = summary
    # After a compaction, the context's size is not known until the next answer.
    context = answer.context if answer and answer.at >= compacted_at else None
    if context and client_window:
        context = _in_window(context, client_window)
    parts = [
        f"{answer.model} ({_why(answer)})" if answer else "no answer yet in this session",
        *_money(billed, "session"),
        *_money(notional, "notional"),
        *_context(context),
    ]
    return {
        "version": 1,
        "line": " | ".join(parts),
        "model": answer.model if answer else None,
        "rule": answer.rule if answer else None,
        "billed": _figures(billed),
        "subscription": _figures(notional),
        "fill": _fill(context),
        "reasons": context.advice if context else (),
    }


def _in_window(context: Observation, window: int) -> Observation:
    """A client may compact long before the model's own window is full."""
    window = min(window, context.window or window)
    full: tuple[Reason, ...] = ("window_full",) if context.size > FULL * window else ()
    return replace(context, window=window, advice=tuple(dict.fromkeys(full + context.advice)))


def _is_served(call: CallRecord) -> bool:
    return call.kind == "request" and call.status == 200 and call.outcome in ("ok", "incomplete")


def _why(answer: CallRecord) -> str:
    why = _WHY.get(answer.rule, f"rule: {answer.rule}")
    return f"{why}, {answer.effort} effort" if answer.effort else why


def _money(totals: Totals, label: str) -> Iterator[str]:
    if not totals.calls:
        return
    change = abs(totals.saved_usd)
    outcome = "lost" if round(totals.saved_usd, 4) < 0 else "saved"
    text = f"{label} {dollars(totals.actual_usd)}, {outcome} {dollars(change)}"
    if totals.baseline_usd > 0:
        text += f" ({change / totals.baseline_usd:.0%})"
    if totals.unpriced:
        text += f", {counted(totals.unpriced, 'call')} unpriced"
    if totals.estimated:
        text += f", {counted(totals.estimated, 'call')} at estimated prices"
    if totals.incomplete:
        text += f", {counted(totals.incomplete, 'call')} incomplete"
    yield text


def _context(context: Observation | None) -> Iterator[str]:
    if (fill := _fill(context)) is not None:
        yield f"context {fill:.0%}"
    if context and context.advice:
        yield f"start afresh: {' and '.join(_ADVICE[reason] for reason in context.advice)}"


def _fill(context: Observation | None) -> float | None:
    return context.size / context.window if context and context.window else None


def _figures(totals: Totals) -> dict[str, float]:
    names = ("requests", "actual_usd", "baseline_usd", "saved_usd", "unpriced", "incomplete")
    return {name: getattr(totals, name) for name in (*names, "estimated", "estimated_usd")}
