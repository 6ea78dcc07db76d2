"""A report as terminal tables."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from proxy.ledger.books import TIME_GROUPINGS, Grouping, MissTotal
from proxy.ledger.period import Period, timestamp
from proxy.ledger.totals import Totals
from proxy.ledger.unsettled import Unsettled
from proxy.reporting.context_view import context_blocks, holdout_block
from proxy.reporting.display import counted, dollars, plain, saving, share, table
from proxy.reporting.report import ASSUMPTION, Account, Report

_MISSES_SHOWN = 8
_TIMES_SHOWN = 100
_UNSETTLED_SHOWN = 8


def render(report: Report) -> RenderableType:
    blocks: list[RenderableType] = [Text(_heading(report.period), style="bold")]
    if report.billed.totals.calls:
        blocks += _account(report.billed, report.by, "Spent")
    else:
        blocks.append(Text("No billed calls in this period."))
    if report.subscription.totals.calls:
        blocks.append(
            Text("Subscription traffic: notional dollars at API prices, not billed", style="bold")
        )
        blocks += _account(report.subscription, report.by, "Notional spend")
    if report.unsettled:
        blocks += _unsettled(report.unsettled)
    blocks.append(Text(ASSUMPTION, style="dim"))
    return Group(*[part for block in blocks for part in (Text(), block)][1:])


def _heading(period: Period) -> str:
    since = "the start" if period.since is None else timestamp(period.since)
    until = "now" if period.until is None else timestamp(period.until)
    return "All calls (times in UTC)" if period == Period() else f"From {since} to {until} (UTC)"


def _account(account: Account, by: Grouping, spent: str) -> Iterator[RenderableType]:
    yield _bill(account.totals, spent)
    yield Group(*map(plain, _notes(account)))
    yield _groups(account, by)
    if account.misses:
        yield _misses(account.misses)
    if account.would_save:
        presets = table("Observed: another preset", figures=("Would have saved",))
        for preset, usd in sorted(account.would_save.items(), key=lambda item: item[1]):
            presets.add_row(plain(preset), saving(usd))
        yield presets
    if account.holdout:
        yield holdout_block(account.holdout)
    yield from context_blocks(account.context)


def _unsettled(calls: list[Unsettled]) -> Iterator[RenderableType]:
    yield Text(
        f"{counted(sum(call.calls for call in calls), 'call')} unsettled, and in no figure above:"
        " still under way, or sent by a gateway that was killed. --json lists them all."
    )
    oldest = table("Unsettled call", "Sent", "Model", figures=("Calls",))
    for call in calls[:_UNSETTLED_SHOWN]:
        oldest.add_row(call.id, timestamp(call.at), plain(call.model), f"{call.calls:,}")
    yield oldest


def _bill(totals: Totals, spent: str) -> Table:
    baseline = totals.baseline_usd
    places = 4 if max(baseline, totals.actual_usd) < 10 else 2
    bill = table("", figures=("Dollars", "Of baseline"))
    bill.add_row("Without the gateway", dollars(baseline, places))
    bill.add_row(spent, dollars(totals.actual_usd, places), share(totals.actual_usd, baseline))
    bill.add_row(
        "Saved (a loss)" if round(totals.saved_usd, places) < 0 else "Saved",
        saving(totals.saved_usd, places),
        share(totals.saved_usd, baseline),
        style="bold",
    )
    for lever, usd in totals.by_lever.items():
        bill.add_row(f"  {lever.replace('_', ' ')}", saving(usd, places), share(usd, baseline))
    return bill


def _notes(account: Account) -> Iterator[str]:
    totals = account.totals
    failed = f", of which {totals.errors:,} failed" if totals.errors else ""
    yield f"{counted(totals.requests, 'request')}{failed}."
    if totals.prompt_tokens:
        hit_ratio = share(totals.cache_read_tokens, totals.prompt_tokens)
        yield f"{hit_ratio} of {totals.prompt_tokens:,} prompt tokens were read from the cache."
    if totals.keepalives or totals.keepalive_return_usd:
        yield (
            f"{counted(totals.keepalives, 'keep-alive')} cost {dollars(totals.keepalive_usd)}"
            f" and spared {dollars(totals.keepalive_return_usd)}."
        )
    if totals.tokens_saved:
        formats = ", ".join(f"{name} {n:,}" for name, n in sorted(account.tokens_saved.items()))
        yield f"Re-encoding kept out {totals.tokens_saved:,} prompt tokens ({formats})."
    if totals.retries:
        yield f"{counted(totals.retries, 'call')} refused and retried by the gateway."
    if totals.incomplete:
        yield f"{counted(totals.incomplete, 'incomplete call')}: more may have been billed."
    if totals.unpriced:
        yield f"{counted(totals.unpriced, 'unpriced call')}, left out of the dollars."
    if totals.tool_search_off:
        yield (
            f"{counted(totals.tool_search_off, 'request')} had Claude Code's tool search off,"
            " which raises the bill. Set ENABLE_TOOL_SEARCH=true."
        )


def _groups(account: Account, by: Grouping) -> Table:
    groups = table(
        by.replace("_", " ").capitalize(), figures=("Requests", "Baseline", "Spent", "Saved")
    )
    rows = list(account.groups.items())
    if by in TIME_GROUPINGS:
        rows = rows[-_TIMES_SHOWN:]
    for key, totals in rows:
        name = plain(key) if key else Text("(none)", style="dim")
        if totals.unpriced == totals.calls:
            groups.add_row(name, f"{totals.requests:,}", "-", "unpriced", "-")
        else:
            figures = _row(totals.requests, totals.baseline_usd, totals.actual_usd)
            groups.add_row(name, *figures)
    whole, shown = account.totals, Totals.sum(totals for _, totals in rows)
    if shown.calls < whole.calls:
        rest = _row(
            whole.requests - shown.requests,
            whole.baseline_usd - shown.baseline_usd,
            whole.actual_usd - shown.actual_usd,
        )
        label = "(all earlier)" if by in TIME_GROUPINGS else "(all others)"
        groups.add_row(Text(label, style="dim"), *rest)
    return groups


def _row(requests: int, baseline: float, actual: float) -> tuple[RenderableType, ...]:
    return f"{requests:,}", dollars(baseline), dollars(actual), saving(baseline - actual)


def _misses(misses: list[MissTotal]) -> Table:
    shown = table("Cache miss", "Where", figures=("Calls", "Tokens", "Extra cost"))
    rows = misses[:_MISSES_SHOWN]
    if rest := misses[_MISSES_SHOWN:]:
        calls, tokens = sum(m.calls for m in rest), sum(m.tokens for m in rest)
        rows.append(MissTotal("(all others)", "", calls, tokens, sum(m.usd for m in rest)))
    for miss in rows:
        shown.add_row(
            miss.cause.replace("_", " "),
            plain(miss.where),
            f"{miss.calls:,}",
            f"{miss.tokens:,}",
            dollars(miss.usd),
        )
    return shown
