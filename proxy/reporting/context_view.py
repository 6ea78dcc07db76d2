"""The context and holdout sections as terminal tables."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from proxy.ledger.holdout import Comparison
from proxy.ledger.period import timestamp
from proxy.ledger.project_map import FileStats, ProjectMap, ToolStats
from proxy.reporting import wording
from proxy.reporting.context import ContextReport
from proxy.reporting.display import counted, dollars, plain, share, table
from proxy.reporting.wording import LABELS, figure

_PROJECTS_SHOWN = 10
_ROWS_SHOWN = 10


def context_blocks(context: ContextReport, title: str = "Context") -> Iterator[RenderableType]:
    """The context section: a few lines, or all its tables if it was read with its maps."""
    if not context.requests:
        return
    if context.projects is None:
        more = Text(
            "--context shows the compaction tax, and each project's tools and files.", "dim"
        )
        yield Group(plain(title, "bold"), *map(plain, wording.in_brief(context)), more)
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
    for tool in tools[:_ROWS_SHOWN]:
        last = Text("never", "yellow") if tool.last_used_at is None else _day(tool.last_used_at)
        costs = dollars(tool.use_usd), dollars(tool.schema_usd)
        name = plain(tool.name or "(not seen)")
        shown.add_row(name, f"{tool.calls:,}", f"{tool.errors:,}", *costs, last)
    if rest := tools[_ROWS_SHOWN:]:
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
