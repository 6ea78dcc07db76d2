"""Rendering the page for a query. It blocks, so it runs off the event loop."""

import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec.structs import asdict

from proxy.ledger.books import Selection
from proxy.ledger.period import Period
from proxy.reporting import wording
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.page.address import BREAKDOWNS, PERIODS, Address
from proxy.reporting.page.charts import percent, short_count
from proxy.reporting.page.overview import ContextPage, Overview
from proxy.reporting.page.timeline import Timeline
from proxy.reporting.report import ASSUMPTION
from proxy.storage.base import StorageError
from proxy.storage.books import SqlBooks
from proxy.storage.opening import open_books
from routing_rules.errors import printable, quote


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
