"""A report as terminal tables."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period, timestamp
from proxy.ledger.sums import FileStats, ProjectMap, ToolStats, unused_first
from proxy.ledger.totals import TIME_GROUPINGS, CorrectionTotal, Grouping, MissTotal, Totals
from proxy.ledger.unsettled import Unsettled
from proxy.reporting import wording
from proxy.reporting.display import counted, dollars, plain, saving, share, table
from proxy.reporting.report import (
    ASSUMPTION,
    EFFORT_SOURCE,
    PRUNED,
    Account,
    ContextReport,
    Report,
    values_of,
)
from proxy.reporting.trials import SINGLE_STEPS, StudySummary
from proxy.reporting.wording import LABELS, figure

CENT = 0.01

_MISSES_SHOWN = 8
_TIMES_SHOWN = 100
_UNSETTLED_SHOWN = 8

_PROJECTS_SHOWN = 10
_ROWS_SHOWN = 10


def render(report: Report, least_usd: float = CENT, every_group: bool = True) -> RenderableType:
    """Lines worth less than `least_usd` are left out, and so are groups unless `every_group`."""
    blocks: list[RenderableType] = [Text(_heading(report.period), style="bold")]
    if report.where:
        blocks.append(plain(f"Only calls whose {report.where}."))

    def shown(account: Account, spent: str) -> Iterator[RenderableType]:
        groups = _groups(account, report.groupings, 0.0 if every_group else least_usd)
        return _account(account, groups, spent, least_usd)

    if report.billed.totals.has_calls:
        blocks += shown(report.billed, "Spent")
    else:
        blocks.append(Text(f"No billed calls {'match ' if report.where else ''}in this period."))
    if report.subscription.totals.has_calls:
        heading = "Subscription traffic: notional dollars at API prices, not billed"
        blocks.append(Text(heading, style="bold"))
        blocks += shown(report.subscription, "Notional spend")
    if report.studies:
        blocks += _studies(report.studies)
    blocks += map(Text, pruned_notes(report))
    if report.unsettled:
        blocks += _unsettled(report.unsettled)
    if report.outstanding:
        blocks += _outstanding(report.outstanding)
    left_out = f"Lines worth under {dollars(least_usd, 2)} are left out. `report --all` has them.\n"
    blocks.append(Text((left_out if least_usd else "") + ASSUMPTION, style="dim"))
    return Group(*[part for block in blocks for part in (Text(), block)][1:])


def _studies(studies: Sequence[StudySummary]) -> Iterator[RenderableType]:
    shown = table("Shadow comparison", "Candidate", "Verdict", figures=("Samples", "Would save"))
    for study in studies[:_ROWS_SHOWN]:
        for trial in study.candidates:
            needed = trial.samples_needed if trial.verdict == "not enough data" else None
            shown.add_row(
                plain(" / ".join(filter(None, (study.key, study.workload)))),
                trial.candidate,
                trial.standing + (", model-judged" if trial.is_model_judged else ""),
                f"{trial.samples:,}" + (f" of {needed:,}" if needed else ""),
                "" if trial.verdict == "fails" else f"{trial.saving_ratio:.0%}",
            )
    yield shown
    yield Text(SINGLE_STEPS, style="dim")


def pruned_notes(report: Report) -> Iterator[str]:
    consequence = (
        "They cannot be filtered, so they are in no figure."
        if report.where
        else f"They cannot be split by several groupings, so they are the row {PRUNED}."
    )
    for subscription, account in ((False, report.billed), (True, report.subscription)):
        if account.pruned and account.pruned.has_calls:
            yield wording.pruned_note(account.pruned, subscription, consequence)


def _heading(period: Period) -> str:
    since = "the start" if period.since is None else timestamp(period.since)
    until = "now" if period.until is None else timestamp(period.until)
    return "All calls (times in UTC)" if period == Period() else f"From {since} to {until} (UTC)"


def _account(account: Account, groups: Table, spent: str, least: float) -> Iterator[RenderableType]:
    yield _bill(account.totals, spent, least)
    yield Group(*map(plain, _notes(account, least)))
    yield groups
    if account.misses and abs(account.totals.miss_usd) >= least:
        yield _misses(account.misses, least)
    if account.corrections:
        yield _corrections(account.corrections)
    if account.effort.requests and abs(account.effort.usd) >= least:
        yield Group(Text(wording.effort_note(account.effort)), Text(EFFORT_SOURCE, "dim"))
    if would_save := {name: usd for name, usd in account.would_save.items() if abs(usd) >= least}:
        presets = table("Observed: another preset", figures=("Would have saved",))
        for preset, usd in sorted(would_save.items(), key=lambda item: item[1]):
            presets.add_row(plain(preset), saving(usd))
        yield presets
    if account.holdout:
        yield holdout_block(account.holdout)
    yield from context_blocks(account.context, least_usd=least)


def _outstanding(batches: Sequence[Unsettled]) -> Iterator[RenderableType]:
    yield Text(
        f"{counted(len(batches), 'batch', 'batches')} outstanding, and in no figure above:"
        " a batch is booked when its results are read through the gateway."
    )
    oldest = table("Outstanding batch", "Created", figures=("Requests",))
    for batch in batches[:_UNSETTLED_SHOWN]:
        oldest.add_row(batch.conversation, timestamp(batch.at), f"{batch.calls:,}")
    yield oldest


def _unsettled(calls: list[Unsettled]) -> Iterator[RenderableType]:
    yield Text(
        f"{counted(sum(call.calls for call in calls), 'call')} unsettled, and in no figure above:"
        " still under way, or sent by a gateway that was killed. --json lists them all."
    )
    oldest = table("Unsettled call", "Sent", "Model", figures=("Calls",))
    for call in calls[:_UNSETTLED_SHOWN]:
        oldest.add_row(call.id, timestamp(call.at), plain(call.model), f"{call.calls:,}")
    yield oldest


def _bill(totals: Totals, spent: str, least: float) -> Table:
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
        if abs(usd) >= least:
            bill.add_row(f"  {lever.replace('_', ' ')}", saving(usd, places), share(usd, baseline))
    return bill


def _notes(account: Account, least: float) -> Iterator[str]:
    totals = account.totals
    failed = f", of which {totals.errors:,} failed" if totals.errors else ""
    yield f"{counted(totals.requests, 'request')}{failed}."
    if totals.prompt_tokens:
        hit_ratio = share(totals.cache_read_tokens, totals.prompt_tokens)
        yield f"{hit_ratio} of {totals.prompt_tokens:,} prompt tokens were read from the cache."
    keepalive_usd = max(totals.keepalive_usd, totals.keepalive_return_usd)
    if (totals.keepalives or keepalive_usd) and keepalive_usd >= least:
        yield (
            f"{counted(totals.keepalives, 'keep-alive')} cost {dollars(totals.keepalive_usd)}"
            f" and spared {dollars(totals.keepalive_return_usd)}."
        )
    if totals.tokens_saved and abs(totals.formats_usd) >= least:
        formats = ", ".join(f"{name} {n:,}" for name, n in sorted(account.tokens_saved.items()))
        yield f"Re-encoding kept out {totals.tokens_saved:,} prompt tokens ({formats})."
    if totals.retries:
        yield f"{counted(totals.retries, 'call')} refused and retried by the gateway."
    yield from wording.caveats(totals)
    if (requests := account.context.unsplit_requests) and abs(account.context.unsplit_usd) >= least:
        yield (
            f"{counted(requests, 'request')} had shared and changing text in one string. With the"
            " shared text first, in a block of its own, caching would have saved an estimated"
            f" {dollars(account.context.unsplit_usd)}."
        )


def _groups(account: Account, by: Sequence[Grouping], least: float) -> Table:
    titles = (name.replace("_", " ").capitalize() for name in by)
    groups = table(*titles, figures=("Requests", "Baseline", "Spent", "Saved"))
    is_by_time = any(name in TIME_GROUPINGS for name in by)
    rows = [
        (key, totals)
        for rank, (key, totals) in enumerate(account.groups.items())
        if not rank or totals.unpriced or max(totals.baseline_usd, totals.actual_usd) >= least
    ]
    if is_by_time:
        rows = rows[-_TIMES_SHOWN:]
    for key, totals in rows:
        names = [plain(name) if name else Text("(none)", style="dim") for name in values_of(key)]
        if totals.estimated:
            names[-1].append(" (estimate)", "yellow")
        if totals.unpriced and totals.unpriced >= totals.calls and not totals.actual_usd:
            groups.add_row(*names, f"{totals.requests:,}", "-", "unpriced", "-")
        else:
            groups.add_row(*names, *_row(totals.requests, totals.baseline_usd, totals.actual_usd))
    rest = account.totals.less(Totals.sum(totals for _, totals in rows))
    if rest.has_calls and max(abs(rest.baseline_usd), abs(rest.actual_usd)) >= least:
        label = Text("(all earlier)" if is_by_time else "(all others)", style="dim")
        figures = _row(rest.requests, rest.baseline_usd, rest.actual_usd)
        groups.add_row(label, *[""] * (len(by) - 1), *figures)
    return groups


def _row(requests: int, baseline: float, actual: float) -> tuple[RenderableType, ...]:
    return f"{requests:,}", dollars(baseline), dollars(actual), saving(baseline - actual)


def _misses(misses: list[MissTotal], least: float) -> Table:
    shown = table("Cache miss", "Where", figures=("Calls", "Tokens", "Extra cost"))
    rows = [miss for miss in misses[:_MISSES_SHOWN] if abs(miss.usd) >= least]
    rest = [miss for miss in misses if miss not in rows]
    if rest and abs(sum(miss.usd for miss in rest)) >= least:
        calls, tokens = sum(m.calls for m in rest), sum(m.tokens for m in rest)
        rows.append(MissTotal("(all others)", "", calls, tokens, sum(m.usd for m in rest)))
    for miss in rows:
        figures = f"{miss.calls:,}", f"{miss.tokens:,}", dollars(miss.usd)
        shown.add_row(miss.cause.replace("_", " "), plain(miss.where), *figures)
    return shown


def _corrections(corrections: list[CorrectionTotal]) -> Table:
    shown = table("Corrected class", "Rule", "Tier", figures=("Corrections",))
    for each in corrections[:_ROWS_SHOWN]:
        names = (plain(name or "(none)") for name in (each.task_class, each.rule, each.tier))
        shown.add_row(*names, f"{each.count:,}")
    if rest := corrections[_ROWS_SHOWN:]:
        shown.add_row(Text("(all others)", "dim"), "", "", f"{sum(c.count for c in rest):,}")
    return shown


def context_blocks(
    context: ContextReport, title: str = "Context", least_usd: float = 0.0
) -> Iterator[RenderableType]:
    """The context section: a few lines, or all its tables if it was read with its maps."""
    if not context.requests:
        return
    if context.projects is None:
        more = "--context shows the compaction tax, and each project's tools and files."
        lines = map(plain, wording.in_brief(context, least_usd))
        yield Group(plain(title, "bold"), *lines, Text(more, "dim"))
        return
    yield Group(plain(title, "bold"), *map(plain, wording.findings(context)))
    parts = asdict(context.prompt_tokens)
    yield _shares("Where prompt tokens go", "Tokens", {LABELS[p]: n for p, n in parts.items()})
    yield _shares("Window fill", "Requests", context.requests_by_fill)
    if context.work.rounds:
        yield _compaction_tax(context)
    if context.trims:
        yield _trims(context)
    for project in context.projects[:_PROJECTS_SHOWN]:
        yield from _project(project)
    if len(context.projects) > _PROJECTS_SHOWN:
        yield Text("--json lists more projects.", "dim")


def holdout_block(comparison: Comparison) -> RenderableType:
    arms = table("Holdout", figures=("Held out", "Treated", "Change"))
    arms.add_column("Finding")
    for name, measure in comparison.measures.items():
        is_found = measure.verdict in ("higher", "lower")
        style = "" if not is_found else "red" if measure.verdict == "higher" else "green"
        figures = figure(name, measure.holdout), figure(name, measure.treated)
        finding = Text(wording.VERDICTS[measure.verdict], style)
        arms.add_row(LABELS[name], *figures, wording.change(measure), finding)
    lines = [
        f"{LABELS[name]}: interval {wording.span(measure.interval)};"
        f" leaving one out, {wording.span(measure.leave_one_out)}."
        for name, measure in comparison.measures.items()
        if measure.interval
    ]
    return Group(arms, *[plain(line, "dim") for line in (*lines, wording.holdout_note(comparison))])


def _shares(title: str, unit: str, counts: dict[str, int]) -> Table:
    shown = table(title, figures=(unit, "Share"))
    for name, count in counts.items():
        shown.add_row(name, f"{count:,}", share(count, sum(counts.values())))
    return shown


def _compaction_tax(context: ContextReport) -> RenderableType:
    tax = table("Compaction tax", figures=("Before", "After", "All rounds"))
    columns = context.before, context.after, context.work
    tax.add_row("Tool rounds", *[f"{work.rounds:,}" for work in columns])
    for name in context.work.measures:
        tax.add_row(LABELS[name], *[figure(name, work.measures[name]) for work in columns])
    return Group(tax, plain(wording.compaction_note(context), "dim"))


def _trims(context: ContextReport) -> Table:
    shown = table("Trim", figures=("Times", "Tokens removed", "Cost at the time"))
    for name, trims in context.trims.items():
        figures = f"{trims.events:,}", f"{trims.tokens:,}", dollars(trims.usd)
        shown.add_row(name.replace("_", " "), *figures)
    return shown


def _project(project: ProjectMap) -> Iterator[RenderableType]:
    lines = [
        f"{counted(project.requests, 'request')} cost {dollars(project.actual_usd)}, of which"
        f" context debt was {dollars(project.file_debt_usd + project.text_debt_usd)}."
    ]
    if unused := sum(tool.never_called for tool in project.tools):
        cost = dollars(project.never_called_usd)
        lines.append(f"The schemas of {counted(unused, 'tool')} never called cost {cost}.")
    yield Group(plain(f"Project {project.project}", "bold"), *map(plain, lines))
    if project.servers:
        yield _tools("MCP server", project.servers)
    if project.tools:
        yield _tools("Tool", project.tools)
    if project.files:
        yield _files(project.files)


def _tools(title: str, tools: Sequence[ToolStats]) -> Table:
    shown = table(title, figures=("Calls", "Errors", "Use", "Schemas", "Last used"))
    tools, rows = unused_first(tools), _ROWS_SHOWN + sum(tool.never_called > 0 for tool in tools)
    for tool in tools[:rows]:
        last = Text("never", "yellow") if tool.last_used_at is None else _day(tool.last_used_at)
        costs = dollars(tool.use_usd), dollars(tool.schema_usd)
        name = plain(tool.name or "(not seen)")
        shown.add_row(name, f"{tool.calls:,}", f"{tool.errors:,}", *costs, last)
    if rest := tools[rows:]:
        shown.add_row(
            Text(f"({len(rest):,} others)", "dim"),
            f"{sum(tool.calls for tool in rest):,}",
            f"{sum(tool.errors for tool in rest):,}",
            dollars(sum(tool.use_usd for tool in rest)),
            dollars(sum(tool.schema_usd for tool in rest)),
        )
    return shown


def _files(files: Sequence[FileStats]) -> Table:
    shown = table("Costliest files", figures=("Reads", "Re-reads", "Edits", "Use", "Last used"))
    for file in files[:_ROWS_SHOWN]:
        counts = (f"{count:,}" for count in (file.reads, file.rereads, file.edits))
        name = plain(file.path) if file.path else Text(f"#{file.id[:8]}", "dim")
        shown.add_row(name, *counts, dollars(file.usd), _day(file.last_used_at))
    return shown


def _day(at: float) -> str:
    return timestamp(at)[:10]
