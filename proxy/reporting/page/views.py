"""Reading the page's figures and rendering it. It blocks, so it runs off the event loop."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec.structs import asdict

from proxy.ledger.books import Selection
from proxy.ledger.holdout import Comparison
from proxy.ledger.period import Period
from proxy.ledger.project_map import ProjectMap
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import FIGURES, Totals
from proxy.reporting import wording
from proxy.reporting.context import MAX_FILES, MAX_PROJECTS, ContextReport, read_holdout
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.page.address import BREAKDOWNS, PERIODS, Address
from proxy.reporting.page.advice import Advice, Evidence, advise
from proxy.reporting.page.charts import SpendChart, fits_in_hours, lever_bars, percent, short_count
from proxy.reporting.page.timeline import Timeline
from proxy.reporting.report import ASSUMPTION
from proxy.storage.base import StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.opening import open_books
from routing_rules.errors import printable, quote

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
_templates.globals.update(wording=wording)
_templates.filters.update(
    counted=counted,
    dollars=dollars,
    fields=asdict,
    percent=percent,
    share=share,
    shell=shlex.quote,
    short=short_count,
    thousands="{:,}".format,
    utc=lambda at, form: datetime.fromtimestamp(at, UTC).strftime(form),
    words=lambda name: name.replace("_", " "),
)
