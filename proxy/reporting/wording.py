"""The words and number formats that the terminal and the page share."""

from collections.abc import Iterator

from msgspec.structs import asdict, astuple

from proxy.accounting.context.advice import FULL, SAME_ERRORS
from proxy.ledger.holdout import MIN_SESSIONS, Comparison, Conclusion, Measure
from proxy.ledger.record import Correction
from proxy.ledger.totals import EffortEstimate, Totals
from proxy.planning.context_history import COMPARED_ROUNDS
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.report import ContextReport

COMPACT_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"

LABELS = {
    "system": "System prompt",
    "schemas": "Tool schemas",
    "results": "Tool results",
    "repeats": "Repeated results",
    "dialogue": "Messages and calls",
    "tool_error_rate": "Tool error rate",
    "recovery_rate": "Recovery within three rounds",
    "blind_retry_rate": "Blind retries, per error",
    "tools_per_round": "Tools per round",
    "reread_share": "Reads that are re-reads",
    "usd_per_conversation": "Dollars per conversation",
    "requests_per_user_turn": "Requests per user turn",
}
VERDICTS: dict[Conclusion, str] = {
    "higher": "higher",
    "lower": "lower",
    "no_clear_change": "no clear change",
    "rests_on_one_session": "rests on one session",
    "not_enough_data": "not enough data",
}

_FEW_COMPACTIONS = 10


def figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name.startswith("usd"):
        return dollars(value)
    return f"{value:.2f}" if "_per_" in name else f"{value:.1%}"


def change(measure: Measure) -> str:
    return "-" if measure.change is None else f"{measure.change:+z.0%}"


def span(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return "-"
    return f"{ends[0]:+z.0%} to {f'{ends[1]:+z.0%}' if ends[1] < 10 else 'over +999%'}"


def corrected(answer: Correction | None) -> str:
    if answer is None:
        return ""
    task_class, rule, tier = (name or "(none)" for name in astuple(answer))
    return f"an answer from {tier}, of class {task_class}, by the rule {rule}"


def estimate_note(totals: Totals) -> str:
    return (
        f"{dollars(totals.estimated_usd)} of the spend is an estimate:"
        f" {counted(totals.estimated, 'call')} to a new model, at its family's latest prices."
    )


def caveats(totals: Totals) -> Iterator[str]:
    """What the dollars leave out, and what has raised them."""
    if totals.incomplete:
        yield f"{counted(totals.incomplete, 'incomplete call')}: more may have been billed."
    if totals.unpriced:
        yield f"{counted(totals.unpriced, 'unpriced call')}, left out of the dollars."
    if totals.estimated:
        yield estimate_note(totals)
    if totals.tool_search_off:
        yield (
            f"{counted(totals.tool_search_off, 'request')} had Claude Code's tool search off,"
            " which raises the bill. Set ENABLE_TOOL_SEARCH=true."
        )


def pruned_note(pruned: Totals, subscription: bool, consequence: str) -> str:
    calls = counted(pruned.calls, "subscription call" if subscription else "billed call")
    cost = dollars(pruned.actual_usd)
    return f"Retention has pruned {calls} of this period, costing {cost}. {consequence}"


def effort_note(effort: EffortEstimate) -> str:
    requests = counted(effort.requests, "request")
    return f"{requests} ran at lower effort, which saved an estimated {dollars(effort.usd)}."


def holdout_note(comparison: Comparison) -> str:
    note = (
        f"{counted(comparison.holdout_sessions, 'session')} held out and"
        f" {comparison.treated_sessions:,} treated."
    )
    if min(comparison.holdout_sessions, comparison.treated_sessions) < MIN_SESSIONS:
        return f"{note} That is not enough data: each arm needs {MIN_SESSIONS}."
    return f"{note} The three intervals hold together with {comparison.confidence:.0%} confidence."


def compaction_note(context: ContextReport) -> str:
    note = f"{counted(context.compactions, 'compaction')}, up to {COMPARED_ROUNDS} rounds a side."
    if unlinked := context.compactions - context.linked_compactions:
        note += f" {unlinked:,} had no rounds on record before."
    return note + (" Too few to conclude from." if context.compactions < _FEW_COMPACTIONS else "")


def in_brief(context: ContextReport, least_usd: float = 0.0) -> Iterator[str]:
    """The context report in a few sentences, for places that have no tables."""
    parts = asdict(context.prompt_tokens)
    total = sum(parts.values())
    shares = (f"{LABELS[part].lower()} {share(n, total)}" for part, n in parts.items() if n)
    yield f"Prompt tokens: {', '.join(shares)}."
    yield from findings(context, least_usd)
    if context.compactions:
        yield f"Conversations were compacted {counted(context.compactions, 'time')}."


def findings(context: ContextReport, least_usd: float = 0.0) -> Iterator[str]:
    if context.mean_fill is not None:
        yield f"The window was {context.mean_fill:.1%} full on average."
    if reads := context.work.reads:
        rereads = share(context.work.rereads, reads)
        yield f"{rereads} of {counted(reads, 'file read')} were re-reads."
    debt = context.debt
    if (debt.file_tokens or debt.text_tokens) and abs(debt.file_usd + debt.text_usd) >= least_usd:
        yield (
            f"Context debt: {dollars(debt.file_usd)} on files and {dollars(debt.text_usd)} on"
            " explanations that an earlier conversation in the project already had."
        )
    if full := context.advised["window_full"]:
        yield f"Advised to start afresh on {counted(full, 'request')} over {FULL:.0%} full."
    if stuck := context.advised["repeated_error"]:
        yield (
            f"Advised to start afresh on {counted(stuck, 'request')} after the same error"
            f" {SAME_ERRORS} times running."
        )
    if context.tokens_trimmed:
        events = counted(sum(trims.events for trims in context.trims.values()), "trim")
        yield (
            f"{events} kept out {context.tokens_trimmed:,} prompt tokens. Fetching cleared"
            f" results again cost {dollars(context.reread_usd)}."
        )
    if context.budget_usd:
        yield _budgets(context)


def _budgets(context: ContextReport) -> str:
    each = ", ".join(f"{dollars(usd, 2)} at {n:,}" for n, usd in context.budget_usd.items())
    estimates = f"Compacting earlier would have saved an estimated {each} tokens."
    if context.cheapest_budget is None:
        return f"{estimates} Having no context budget was cheapest."
    tokens, _ = context.cheapest_budget
    return (
        f"{estimates} The cheapest context budget was {tokens:,}; in Claude Code, set"
        f" {COMPACT_WINDOW}={tokens}."
    )
