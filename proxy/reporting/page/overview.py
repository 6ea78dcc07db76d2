"""The view of what was spent and saved."""

from dataclasses import dataclass
from typing import Self

from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import CorrectionTotal, EffortEstimate, Grouping, Totals
from proxy.ledger.unsettled import Unsettled
from proxy.reporting.page import charts
from proxy.reporting.page.address import Address
from proxy.reporting.page.advice import Advice, Evidence, advise
from proxy.reporting.page.billing import Billing
from proxy.reporting.page.state import GatewayState
from proxy.reporting.page.tables import SpendTable, Table, rows_to_read
from proxy.reporting.page.trials import StudyRow, read_study_rows
from proxy.reporting.page.workloads import WorkloadTable
from proxy.reporting.report import ContextReport, read_holdout
from proxy.storage.books import SqlBooks

_GROUPS_WEIGHED = 200


@dataclass(frozen=True, slots=True)
class Overview:
    billing: Billing
    notional: bool
    totals: Totals
    chart: charts.SpendChart
    levers: dict[str, tuple[float, float]]
    advice: list[Advice]
    models: SpendTable
    breakdown: SpendTable
    conversations: SpendTable
    workloads: WorkloadTable
    studies: list[StudyRow]
    first_calls: dict[str, CallRecord | None]
    """The first call of each conversation shown, which says whose it is."""
    context: ContextReport
    holdout: Comparison | None
    corrections: Table[CorrectionTotal]
    unsettled: Table[Unsettled]
    effort: EffortEstimate

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period, state: GatewayState) -> Self:
        billing = Billing.read(ledger, address, period)
        selection, totals = billing.selection, billing.totals
        times = ledger.groups(selection, "day")
        if hourly := charts.fits_in_hours(times):
            times = ledger.groups(selection, "hour")
        context = ContextReport.read(ledger.context, selection)
        evidence = Evidence(
            when=address.when,
            totals=totals,
            misses=ledger.misses(selection),
            would_save=ledger.would_save(selection),
            limited=ledger.limited(selection),
            upstream_faults=ledger.upstream_faults(selection),
            models=ledger.groups(selection, "model", _GROUPS_WEIGHED),
            rules=ledger.groups(selection, "rule", _GROUPS_WEIGHED),
            unsplit_usd=context.unsplit_usd,
            cheapest_budget=context.cheapest_budget,
            in_force=state.in_force,
        )

        def spend(table: str, by: Grouping) -> SpendTable:
            groups = ledger.groups(selection, by, rows_to_read(address, table))
            return SpendTable.of(address, table, groups, totals)

        costliest = spend("conversations", "conversation")
        return cls(
            billing=billing,
            notional=selection.subscription,
            totals=totals,
            chart=charts.SpendChart.of(times, hourly),
            levers=charts.lever_bars(totals),
            advice=advise(evidence),
            models=spend("models", "model"),
            breakdown=spend("breakdown", address.by),
            conversations=costliest,
            workloads=WorkloadTable.read(ledger, address, selection, totals),
            studies=read_study_rows(ledger, selection),
            first_calls={name: ledger.first_call(name) for name in costliest.rows},
            context=context,
            holdout=read_holdout(ledger.context, selection),
            corrections=Table.of(address, "corrections", ledger.corrections(selection)),
            unsettled=Table.of(address, "unsettled", billing.unsettled),
            effort=ledger.effort_estimate(selection),
        )
