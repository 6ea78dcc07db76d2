"""What the front page shows, read from the books."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from proxy.ledger.books import Selection
from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period
from proxy.ledger.project_map import ProjectMap
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.reporting.context import MAX_FILES, MAX_PROJECTS, ContextReport, read_holdout
from proxy.reporting.page.address import Address
from proxy.reporting.page.advice import Advice, Evidence, advise
from proxy.reporting.page.charts import SpendChart, fits_in_hours, lever_bars
from proxy.storage.books import SqlBooks

_ROWS = 8
_GROUPS_WEIGHED = 200


@dataclass(frozen=True, slots=True)
class Table:
    rows: dict[str, Totals]
    rest: Totals
    """Whatever the rows leave out, so that a table adds up to the totals."""

    @classmethod
    def of(cls, groups: Mapping[str, Totals], whole: Totals) -> Self:
        rows = dict(list(groups.items())[:_ROWS])
        shown = Totals.sum(rows.values())
        rest = {
            name: getattr(whole, name) - getattr(shown, name) for name in whole.__struct_fields__
        }
        return cls(rows, Totals(**rest))


@dataclass(frozen=True, slots=True)
class Overview:
    period: Period
    notional: bool
    totals: Totals
    apart: Totals
    """The other kind of billing, which is in none of the other figures."""
    chart: SpendChart
    levers: dict[str, tuple[float, float]]
    advice: list[Advice]
    models: Table
    breakdown: Table
    conversations: Table
    openings: dict[str, CallRecord | None]
    """The first call of each conversation shown, which says whose it is."""
    context: ContextReport
    holdout: Comparison | None

    @classmethod
    def read(cls, books: SqlBooks, address: Address, period: Period) -> Self:
        billed, subscribed = (books.totals(Selection(period, kind)) for kind in (False, True))
        notional = address.billing == "subscription" or bool(
            not address.billing and subscribed.calls and not billed.calls
        )
        totals, apart = (subscribed, billed) if notional else (billed, subscribed)
        selection = Selection(period, notional)
        times = books.groups(selection, "day")
        if hourly := fits_in_hours(times):
            times = books.groups(selection, "hour")
        evidence = Evidence(
            when=address.when,
            totals=totals,
            misses=books.misses(selection),
            would_save=books.would_save(selection),
            models=books.groups(selection, "model", _GROUPS_WEIGHED),
            rules=books.groups(selection, "rule", _GROUPS_WEIGHED),
        )
        dearest = books.groups(selection, "conversation", _ROWS)
        return cls(
            period=period,
            notional=notional,
            totals=totals,
            apart=apart,
            chart=SpendChart.of(times, hourly),
            levers=lever_bars(totals),
            advice=advise(evidence),
            models=Table.of(evidence.models, totals),
            breakdown=Table.of(books.groups(selection, address.by, _ROWS), totals),
            conversations=Table.of(dearest, totals),
            openings={name: books.first_call(name) for name in dearest},
            context=ContextReport.read(books.context, selection),
            holdout=read_holdout(books.context, selection),
        )


@dataclass(frozen=True, slots=True)
class ContextPage:
    notional: bool
    context: ContextReport
    projects: list[str]
    map: ProjectMap | None
    """Of the project asked for, or else the dearest. None if it had no calls."""

    @classmethod
    def read(cls, books: SqlBooks, address: Address, period: Period) -> Self:
        selection = Selection(period, address.billing == "subscription")
        context = ContextReport.read(books.context, selection)
        if not context.requests and not address.billing:
            apart = ContextReport.read(books.context, Selection(period, subscription=True))
            if apart.requests:
                selection, context = Selection(period, subscription=True), apart
        projects = books.context.projects(selection, MAX_PROJECTS)
        project = address.project or next(iter(projects), "")
        entries = books.context.entries(selection, project, MAX_FILES)
        shown = ProjectMap.of(project, entries, books.context.toolset) if entries else None
        return cls(selection.subscription, context, projects, shown)
