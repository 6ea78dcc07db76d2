"""Replays of the same recordings under different rules, side by side in a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from proxy.ledger.period import timestamp
from proxy.ledger.totals import Totals
from proxy.recordings.replay.baseline import DirectCosts, Recorded
from proxy.recordings.replay.changes import Changes, Served
from proxy.recordings.replay.recording import Recording
from proxy.recordings.replay.summary import Summary
from proxy.reporting.display import counted, dollars, plain, saving, share, table
from proxy.reporting.report import ASSUMPTION, EFFORT_SOURCE
from proxy.reporting.report_view import context_blocks

_PROBLEMS_SHOWN = 10
_TURNS_SHOWN = 20
_ALTERNATIVES = {"one_hour_ttl": "The client's 1-hour TTL", "always_sonnet": "Always Sonnet"}
_SIMULATED = "The bills are the simulator's, at today's prices. No call was made."


def render(
    recordings: Sequence[Recording], summaries: Sequence[Summary], by_turn: bool = False
) -> RenderableType:
    first = summaries[0]
    blocks: list[RenderableType] = [Text(_heading(recordings), style="bold"), _bills(summaries)]
    if len(first.by_source) > 1:
        blocks.append(_sources(summaries))
    if any(
        each.report.billed.effort.requests or each.report.subscription.effort.requests
        for each in summaries
    ):
        blocks.append(_effort(summaries))
    blocks += [_alternatives(first.baseline), _models(summaries)]
    if by_turn:
        blocks.append(_rule_hits(summaries))
        blocks += [_changes(each.rules, each.changes) for each in summaries if each.changes]
    if first.baseline.recorded.misses:
        blocks.append(_misses(first.baseline.recorded))
    last = summaries[-1]
    for account, billing in ((last.report.billed, ""), (last.report.subscription, ", notional")):
        blocks += context_blocks(account.context, f"Context, under {last.rules}{billing}")
    if warnings := [*_dominance(summaries), *_problems(summaries)]:
        blocks.append(Group(*[plain(line, "yellow") for line in warnings]))
    blocks.append(Group(*[plain(note, "dim") for note in (*first.notes, _SIMULATED, ASSUMPTION)]))
    return Group(*[part for block in blocks for part in (Text(), block)][1:])


def _heading(recordings: Sequence[Recording]) -> str:
    requests = counted(sum(len(recording.times) for recording in recordings), "request")
    heading = f"{requests} in {counted(len(recordings), 'conversation')}"
    if all(recording.dated for recording in recordings):
        start = timestamp(min(recording.times[0] for recording in recordings))[:10]
        end = timestamp(max(recording.times[-1] for recording in recordings))[:10]
        heading += f", {start}" if start == end else f", {start} to {end}"
    return heading


def _columns(title: str, summaries: Sequence[Summary]) -> Table:
    columns = table(title, figures=())
    for summary in summaries:
        columns.add_column(plain(summary.rules), justify="right", overflow="fold")
    return columns


def _bills(summaries: Sequence[Summary]) -> Table:
    bills = _columns("", summaries)
    sums = [summary.report.billed.totals for summary in summaries]
    places = 4 if sums[0].baseline_usd < 10 else 2
    if (recorded := summaries[0].baseline.recorded.usd) is not None:
        bills.add_row("Recorded, at list prices", *[dollars(recorded, places)] * len(sums))
    bills.add_row("Without the gateway", *[dollars(each.baseline_usd, places) for each in sums])
    for kind in summaries[0].baseline.assumed:
        tallies = [summary.baseline.assumed[kind] for summary in summaries]
        label = f"  {counted(tallies[0].calls, f'unlogged {kind}')}"
        bills.add_row(label, *[dollars(each.usd, places) for each in tallies])
    bills.add_row("With it", *[dollars(each.actual_usd, places) for each in sums])
    bills.add_row("Saved", *[saving(each.saved_usd, places) for each in sums], style="bold")
    bills.add_row("", *[share(each.saved_usd, each.baseline_usd) for each in sums], style="bold")
    for lever in Totals.sum(sums).by_lever:
        parts = [saving(each.by_lever.get(lever, 0.0), places) for each in sums]
        bills.add_row(f"  {lever.replace('_', ' ')}", *parts)
    bills.add_row("Keep-alives", *[f"{each.keepalives:,}" for each in sums])
    bills.add_row("  their cost", *[dollars(each.keepalive_usd, places) for each in sums])
    notional = [summary.report.subscription.totals for summary in summaries]
    if notional[0].calls:
        bills.add_row("Subscription, notional", *[dollars(each.baseline_usd) for each in notional])
        bills.add_row("  saved", *[saving(each.saved_usd) for each in notional])
    return bills


def _effort(summaries: Sequence[Summary]) -> RenderableType:
    shown = _columns("Lower effort, an estimate", summaries)
    billed = [summary.report.billed.effort for summary in summaries]
    notional = [summary.report.subscription.effort for summary in summaries]
    for label, efforts in (("Requests", billed), ("Subscription requests", notional)):
        if any(each.requests for each in efforts):
            shown.add_row(label, *[f"{each.requests:,}" for each in efforts])
            shown.add_row("  estimated saving", *[dollars(each.usd) for each in efforts])
    return Group(shown, Text(EFFORT_SOURCE, "dim"))


def _alternatives(baseline: DirectCosts) -> Table:
    options = table("For free, with no gateway", figures=("Bill", "Saved"))
    direct = baseline.direct.billed_usd
    for name, usd in baseline.alternatives.items():
        options.add_row(_ALTERNATIVES[name], dollars(usd), share(direct - usd, direct))
    return options


def _misses(recorded: Recorded) -> Table:
    misses = table("The client's own cache misses", figures=("Misses", "Cost", "Of recorded"))
    for cause, each in sorted(recorded.misses.items(), key=lambda pair: -pair[1].usd):
        figures = f"{each.calls:,}", dollars(each.usd, 2), share(each.usd, recorded.usd or 0.0)
        misses.add_row(cause.replace("_", " "), *figures)
    return misses


def _sources(summaries: Sequence[Summary]) -> Table:
    sources = _columns("Saved, by source", summaries)
    sources.add_column("Baseline", justify="right", no_wrap=True)
    for name, first in summaries[0].by_source.items():
        parts = [summary.by_source[name] for summary in summaries]
        shares = [share(part.saved_usd, part.baseline_usd) for part in parts]
        sources.add_row(plain(name), *shares, dollars(first.baseline_usd))
    return sources


def _models(summaries: Sequence[Summary]) -> Table:
    models = _columns("Requests, by model", summaries)
    shares = [summary.model_share for summary in summaries]
    for model in dict.fromkeys(model for each in shares for model in each):
        models.add_row(plain(model), *[f"{each.get(model, 0):.1%}" for each in shares])
    return models


def _rule_hits(summaries: Sequence[Summary]) -> Table:
    shown = _columns("Requests, by rule", summaries)
    hits = [summary.rule_hits for summary in summaries]
    for rule in dict.fromkeys(rule for each in hits for rule in each):
        counts = [f"{each[rule]:,}" if rule in each else "-" for each in hits]
        shown.add_row(plain(rule or "(none)"), *counts)
    return shown


def _changes(rules: str, changes: Changes) -> RenderableType:
    total = len(changes.turns) + changes.left_out
    heading = f"From {changes.against} to {rules}, the model or effort changes in"
    lines = [plain(f"{heading} {counted(total, 'user turn')}", "bold")]
    for turn in changes.turns[:_TURNS_SHOWN]:
        difference = ("+" if turn.difference_usd > 0 else "") + dollars(turn.difference_usd)
        lines += [
            plain(f"{difference}  {turn.conversation}, request {turn.request}"),
            plain(f"  > {turn.prompt or '(nothing typed)'}", "dim"),
            plain(f"  {_served(turn.before, turn.after)} -> {_served(turn.after, turn.before)}"),
        ]
    if total > _TURNS_SHOWN:
        rest = f"and {total - _TURNS_SHOWN:,} more; --json lists {len(changes.turns):,} in all"
        lines.append(Text(rest, "dim"))
    return Group(*lines)


def _served(served: Served, other: Served) -> str:
    tier_tells = served.tier and (served.tier != other.tier or served.model == other.model)
    effort = f" at {served.effort} effort" if served.effort else ""
    return f"{served.tier if tier_tells else served.model}{effort} ({served.rule})"


def _dominance(summaries: Sequence[Summary]) -> Iterator[str]:
    for summary in summaries:
        if (top := summary.dominance) and top.drives_result:
            yield (
                f"One conversation drives the result of {summary.rules}: {top.conversation} saved"
                f" {dollars(top.saved_usd)}. The others saved {top.saved_share_without:z.1%}."
            )


def _problems(summaries: Sequence[Summary]) -> Iterator[str]:
    if left_out := summaries[0].left_out:
        yield "Left out:"
        yield from (f"  {what}: {count:,}" for what, count in left_out.items())
    skipped = [str(each) for each in summaries[0].skipped]
    refused = list(dict.fromkeys(str(each) for summary in summaries for each in summary.refused))
    for lines, noun, verb in ((skipped, "line", "skipped"), (refused, "request", "refused")):
        if lines:
            yield f"{counted(len(lines), noun)} {verb}:"
            yield from (f"  {line}" for line in lines[:_PROBLEMS_SHOWN])
            if len(lines) > _PROBLEMS_SHOWN:
                yield f"  and {len(lines) - _PROBLEMS_SHOWN:,} more, which --json lists"
