"""Choosing a view and rendering it. It blocks, so it runs off the event loop."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec.structs import asdict

from proxy.ledger.period import Period
from proxy.ledger.totals import Selection
from proxy.reporting import wording
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.page import charts, names
from proxy.reporting.page.address import BREAKDOWNS, PERIODS, VIEWS, Address
from proxy.reporting.page.context import ContextPage
from proxy.reporting.page.overview import Overview
from proxy.reporting.page.rules import RulesPage, refused_edits
from proxy.reporting.page.search import MOST_MATCHES, calls_named
from proxy.reporting.page.state import GatewayState
from proxy.reporting.page.timeline import Timeline
from proxy.reporting.report import ASSUMPTION, EFFORT_SOURCE
from proxy.storage.base import StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.store import open_books
from routing_rules.errors import printable, quote

_UNKNOWN = GatewayState()


def answer(
    data_dir: Path,
    query: Mapping[str, str],
    origin: str,
    now: float,
    database_url: str = "",
    state: GatewayState = _UNKNOWN,
) -> tuple[int, str]:
    """The HTTP status and the HTML for a query."""
    try:
        address = Address.parse(query)
    except ValueError as error:
        return _Visit(Address(), origin, state).problem(
            400, "This address cannot be read", str(error)
        )
    visit = _Visit(address, origin, state)
    try:
        period = address.period(now)
    except ValueError as error:
        return visit.render("bad_dates.html", 400, cause=str(error))
    try:
        with open_books(data_dir, database_url) as ledger:
            if address.conversation:
                return visit.conversation(ledger)
            if address.view == "context":
                return visit.render("context.html", view=ContextPage.read(ledger, address, period))
            if address.view == "rules":
                view = RulesPage.read(ledger, address, period, state)
                return visit.render("rules.html", view=view)
            return visit.overview(ledger, period)
    except StorageError as error:
        return visit.problem(503, "The ledger cannot be read", str(error))


@dataclass(frozen=True, slots=True)
class _Visit:
    """One request for the page."""

    address: Address
    origin: str
    state: GatewayState

    def overview(self, ledger: SqlBooks, period: Period) -> tuple[int, str]:
        view = Overview.read(ledger, self.address, period, self.state)
        ever = (ledger.totals(Selection(subscription=kind)).calls for kind in (False, True))
        if (
            view.totals.calls
            or view.unsettled.rows
            or view.billing.outstanding_batches
            or any(ever)
        ):
            return self.render("overview.html", view=view)
        return self.render("welcome.html", origin=self.origin, uses_keys=self.state.uses_keys)

    def conversation(self, ledger: SqlBooks) -> tuple[int, str]:
        name = self.address.conversation
        if not (calls := ledger.conversation(name)):
            matches = calls_named(ledger, name)
            if not matches:
                cause = f"the ledger has no calls under {quote(name)}"
                return self.problem(404, "No such conversation", cause)
            if len(matches) > 1:
                return self.render("matches.html", matches=matches, most=MOST_MATCHES)
            calls = ledger.conversation(name := matches[0].conversation)
        unsettled = [call for call in ledger.unsettled(Period()) if call.conversation == name]
        view = Timeline.of(calls, self.address.page)
        return self.render("conversation.html", view=view, unsettled=unsettled)

    def problem(self, status: int, title: str, cause: str) -> tuple[int, str]:
        return self.render("problem.html", status, title=title, cause=cause)

    def render(self, template: str, status: int = 200, **values: object) -> tuple[int, str]:
        values |= {"address": self.address, "refused": refused_edits(self.state)}
        return status, _templates.get_template(template).render(values)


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
_templates.globals.update(EFFORT_SOURCE=EFFORT_SOURCE, VIEWS=VIEWS, wording=wording)
_templates.tests.update(long=names.is_long)
_templates.filters.update(
    breakable=names.breakable,
    counted=counted,
    dollars=dollars,
    fields=asdict,
    percent=charts.percent,
    sentence=lambda text: f"{text[:1].upper()}{text[1:].rstrip('.')}.",
    share=share,
    shell=shlex.quote,
    short=charts.short_count,
    thousands="{:,}".format,
    utc=lambda at, form: datetime.fromtimestamp(at, UTC).strftime(form),
    words=lambda name: name.replace("_", " "),
)
