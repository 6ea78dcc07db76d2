"""The figures of the overview page and the context page, read from the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from proxy.ledger.books import Selection
from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period
from proxy.ledger.project_map import ProjectMap
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import FIGURES, Totals
from proxy.reporting.context import MAX_FILES, MAX_PROJECTS, ContextReport, read_holdout
from proxy.reporting.page.address import Address
from proxy.reporting.page.advice import Advice, Evidence, advise
from proxy.reporting.page.charts import SpendChart, fits_in_hours, lever_bars
from proxy.storage.books import SqlBooks

_ROWS = 8
_GROUPS_WEIGHED = 200


@dataclass(frozen=True, slots=True)
class TopRows:
    rows: dict[str, Totals]
    rest: Totals
    """Whatever the rows leave out, so that a table adds up to the totals."""

    @classmethod
    def of(cls, groups: Mapping[str, Totals], whole: Totals) -> Self:
        rows = dict(list(groups.items())[:_ROWS])
        shown = Totals.sum(rows.values())
        rest = {name: getattr(whole, name) - getattr(shown, name) for name in FIGURES}
        return cls(rows, Totals(**rest))


@dataclass(frozen=True, slots=True)
class Overview:
    period: Period
    notional: bool
    totals: Totals
    other_billing: Totals
    """The other kind of billing, which is in none of the other figures."""
    chart: SpendChart
    levers: dict[str, tuple[float, float]]
    advice: list[Advice]
    models: TopRows
    breakdown: TopRows
    conversations: TopRows
    first_calls: dict[str, CallRecord | None]
    """The first call of each conversation shown, which says whose it is."""
    context: ContextReport
    holdout: Comparison | None

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period) -> Self:
        billed, subscribed = (ledger.totals(Selection(period, kind)) for kind in (False, True))
        notional = address.billing == "subscription" or bool(
            not address.billing and subscribed.calls and not billed.calls
        )
        totals, other_billing = (subscribed, billed) if notional else (billed, subscribed)
        selection = Selection(period, notional)
        times = ledger.groups(selection, "day")
        if hourly := fits_in_hours(times):
            times = ledger.groups(selection, "hour")
        evidence = Evidence(
            when=address.when,
            totals=totals,
            misses=ledger.misses(selection),
            would_save=ledger.would_save(selection),
            models=ledger.groups(selection, "model", _GROUPS_WEIGHED),
            rules=ledger.groups(selection, "rule", _GROUPS_WEIGHED),
        )
        costliest = ledger.groups(selection, "conversation", _ROWS)
        return cls(
            period=period,
            notional=notional,
            totals=totals,
            other_billing=other_billing,
            chart=SpendChart.of(times, hourly),
            levers=lever_bars(totals),
            advice=advise(evidence),
            models=TopRows.of(evidence.models, totals),
            breakdown=TopRows.of(ledger.groups(selection, address.by, _ROWS), totals),
            conversations=TopRows.of(costliest, totals),
            first_calls={name: ledger.first_call(name) for name in costliest},
            context=ContextReport.read(ledger.context, selection),
            holdout=read_holdout(ledger.context, selection),
        )


@dataclass(frozen=True, slots=True)
class ContextPage:
    notional: bool
    context: ContextReport
    projects: list[str]
    map: ProjectMap | None
    """Of the project asked for, or else the costliest. None if it had no calls."""

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period) -> Self:
        selection = Selection(period, address.billing == "subscription")
        context = ContextReport.read(ledger.context, selection)
        if not context.requests and not address.billing:
            other_billing = ContextReport.read(ledger.context, Selection(period, subscription=True))
            if other_billing.requests:
                selection, context = Selection(period, subscription=True), other_billing
        projects = ledger.context.projects(selection, MAX_PROJECTS)
        project = address.project or next(iter(projects), "")
        entries = ledger.context.entries(selection, project, MAX_FILES)
        shown = ProjectMap.of(project, entries, ledger.context.toolset) if entries else None
        return cls(selection.subscription, context, projects, shown)
