"""Reading the page's figures and rendering it. It blocks, so it runs off the event loop."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec.structs import asdict

from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.sums import ProjectMap
from proxy.ledger.totals import CorrectionTotal, EffortEstimate, Selection, Totals
from proxy.reporting import wording
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.page import charts
from proxy.reporting.page.address import BREAKDOWNS, PERIODS, Address
from proxy.reporting.page.advice import Advice, Evidence, advise
from proxy.reporting.page.workloads import WorkloadTable
from proxy.reporting.report import (
    ASSUMPTION,
    EFFORT_SOURCE,
    MAX_FILES,
    MAX_PROJECTS,
    ContextReport,
    read_holdout,
)
from proxy.storage.base import StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.store import open_books
from routing_rules.errors import printable, quote

CALLS_A_PAGE = 150

_MIN_SLOTS = 12
_NOTABLE_PAUSE_SECONDS = 240

_ROWS = 8
_GROUPS_WEIGHED = 200


class TimelineRow(NamedTuple):
    number: int
    call: CallRecord
    pause: str
    """How long nothing was sent before it, if that is worth saying."""


class ModelSpan(NamedTuple):
    """Neighbouring calls on one model."""

    first: int
    calls: int
    model: str
    tier: str


@dataclass(frozen=True, slots=True)
class Timeline:
    first: CallRecord
    last: CallRecord
    accounts: dict[bool, Totals]
    """By whether the dollars are notional. A change of credential can give a conversation both."""
    peak_context: int
    page: int
    pages: int
    rows: list[TimelineRow]
    runs: list[ModelSpan]
    slots: int
    axis: charts.Axis

    @classmethod
    def of(cls, calls: Sequence[CallRecord], page: int) -> Self:
        """One page of the calls. A page past the end shows the last."""
        pages = math.ceil(len(calls) / CALLS_A_PAGE)
        page = min(page, pages)
        start = (page - 1) * CALLS_A_PAGE
        rows = [
            TimelineRow(index + 1, call, _pause(calls[index - 1], call) if index else "")
            for index, call in enumerate(calls[start : start + CALLS_A_PAGE], start)
        ]
        highest = max(10, *(row.call.usage.prompt for row in rows))
        return cls(
            first=calls[0],
            last=calls[-1],
            accounts={
                kind: Totals.sum(Totals.of(call) for call in calls if call.subscription == kind)
                for kind in sorted({call.subscription for call in calls})
            },
            peak_context=max(call.usage.prompt for call in calls),
            page=page,
            pages=pages,
            rows=rows,
            runs=_runs(rows),
            slots=max(len(rows), _MIN_SLOTS),
            axis=charts.Axis.up_to(highest, lambda tokens, _: charts.short_count(tokens)),
        )


def _runs(rows: Sequence[TimelineRow]) -> list[ModelSpan]:
    runs, first = [], 0
    for (model, tier), group in groupby(rows, lambda row: (row.call.model, row.call.tier)):
        runs.append(ModelSpan(first, len(list(group)), model, tier))
        first += runs[-1].calls
    return runs


def _pause(before: CallRecord, call: CallRecord) -> str:
    seconds = call.at - before.at - before.duration_seconds
    if seconds < _NOTABLE_PAUSE_SECONDS:
        return ""
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


@dataclass(frozen=True, slots=True)
class TopRows:
    rows: dict[str, Totals]
    rest: Totals
    """Whatever the rows leave out, so that a table adds up to the totals."""

    @classmethod
    def of(cls, groups: Mapping[str, Totals], whole: Totals) -> Self:
        rows = dict(list(groups.items())[:_ROWS])
        return cls(rows, whole.less(Totals.sum(rows.values())))


@dataclass(frozen=True, slots=True)
class Overview:
    period: Period
    notional: bool
    totals: Totals
    other_billing: Totals
    """The other kind of billing, which is in none of the other figures."""
    chart: charts.SpendChart
    levers: dict[str, tuple[float, float]]
    advice: list[Advice]
    models: TopRows
    breakdown: TopRows
    conversations: TopRows
    workloads: WorkloadTable
    first_calls: dict[str, CallRecord | None]
    """The first call of each conversation shown, which says whose it is."""
    context: ContextReport
    holdout: Comparison | None
    corrections: list[CorrectionTotal]
    effort: EffortEstimate

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period) -> Self:
        billed, subscribed = (ledger.totals(Selection(period, kind)) for kind in (False, True))
        only_subscribed = bool(subscribed.calls and not billed.calls)
        notional = address.billing == "subscription" if address.billing else only_subscribed
        totals, other_billing = (subscribed, billed) if notional else (billed, subscribed)
        selection = Selection(period, notional)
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
        )
        costliest = ledger.groups(selection, "conversation", _ROWS)
        return cls(
            period=period,
            notional=notional,
            totals=totals,
            other_billing=other_billing,
            chart=charts.SpendChart.of(times, hourly),
            levers=charts.lever_bars(totals),
            advice=advise(evidence),
            models=TopRows.of(evidence.models, totals),
            breakdown=TopRows.of(ledger.groups(selection, address.by, _ROWS), totals),
            conversations=TopRows.of(costliest, totals),
            workloads=WorkloadTable.read(ledger, selection, totals),
            first_calls={name: ledger.first_call(name) for name in costliest},
            context=context,
            holdout=read_holdout(ledger.context, selection),
            corrections=ledger.corrections(selection),
            effort=ledger.effort_estimate(selection),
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


def answer(
    data_dir: Path, query: Mapping[str, str], origin: str, now: float, database_url: str = ""
) -> tuple[int, str]:
    """The HTTP status and the HTML for a query."""
    try:
        address = Address.parse(query)
        period = address.period(now)
    except ValueError as error:
        return _problem(400, "This address cannot be read", str(error))
    try:
        with open_books(data_dir, database_url) as ledger:
            if address.conversation:
                return _conversation(ledger, address)
            if address.view:
                view = ContextPage.read(ledger, address, period)
                return 200, _render("context.html", address=address, view=view)
            return _overview(ledger, address, period, origin)
    except StorageError as error:
        return _problem(503, "The ledger cannot be read", str(error))


def _overview(ledger: SqlBooks, address: Address, period: Period, origin: str) -> tuple[int, str]:
    overview = Overview.read(ledger, address, period)
    if overview.totals.calls or any(
        ledger.totals(Selection(subscription=subscription)).calls for subscription in (False, True)
    ):
        return 200, _render("overview.html", address=address, view=overview)
    return 200, _render("welcome.html", origin=origin)


def _conversation(ledger: SqlBooks, address: Address) -> tuple[int, str]:
    if calls := ledger.conversation(address.conversation):
        view = Timeline.of(calls, address.page)
        return 200, _render("conversation.html", address=address, view=view)
    cause = f"the ledger has no calls under {quote(address.conversation)}"
    return _problem(404, "No such conversation", cause)


def _problem(status: int, title: str, cause: str) -> tuple[int, str]:
    return status, _render("problem.html", title=title, cause=cause)


def _render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def _visible(value: object) -> object:
    """Escapes control and direction characters, which HTML escaping leaves alone."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return value


_templates = Environment(
    loader=PackageLoader("proxy.reporting.page"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(ASSUMPTION=ASSUMPTION, BREAKDOWNS=BREAKDOWNS, PERIODS=PERIODS)
_templates.globals.update(EFFORT_SOURCE=EFFORT_SOURCE, ROWS=_ROWS, wording=wording)
_templates.filters.update(
    counted=counted,
    dollars=dollars,
    fields=asdict,
    percent=charts.percent,
    share=share,
    shell=shlex.quote,
    short=charts.short_count,
    thousands="{:,}".format,
    utc=lambda at, form: datetime.fromtimestamp(at, UTC).strftime(form),
    words=lambda name: name.replace("_", " "),
)
