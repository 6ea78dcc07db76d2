"""What the dashboards have in common: the grid, the variables and the links between them."""

from collections.abc import Sequence
from itertools import count

from grafana_foundation_sdk.builders.dashboard import (
    CustomVariable,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    VariableOption,
)

from grafana.generator.panels import DATASOURCE, Panel
from grafana.generator.queries import BILLING

_TAG = "tokenthrift"
_COLUMNS = 24


def laid_out(name: str, title: str, *rows: Sequence[Panel], has_dollars: bool = True) -> Dashboard:
    """The panels of a row share its width equally."""
    others = DashboardLink("tokenthrift").type(DashboardLinkType.DASHBOARDS).tags([_TAG])
    # The SDK's only placement hides the links in a menu. Grafana shows those that have none.
    others.build().placement = None  # type: ignore[assignment]
    dashboard = (
        Dashboard(f"tokenthrift: {title}")
        .uid(f"tokenthrift-{name}")
        .tags([_TAG])
        .timezone("utc")  # The ledger's days and months.
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True).include_vars(True))
        .with_variable(DatasourceVariable(DATASOURCE).label("Data source").type("prometheus"))
    )
    if has_dollars:
        dashboard.with_variable(_billing())
    ids = count(1)
    for row in rows:
        for panel in row:
            dashboard.with_panel(panel.id(next(ids)).span(_COLUMNS // len(row)))
    return dashboard


def _billing() -> CustomVariable:
    options = [
        VariableOption(True, "Billed", "tokenthrift"),
        VariableOption(False, "Subscription (notional)", "tokenthrift_notional"),
    ]
    return (
        CustomVariable(BILLING)
        .label("Dollars")
        .description("Subscription traffic is priced at API rates, and never added to the bill.")
        .values(",".join(f"{option.text} : {option.value}" for option in options))
        .options(options)
        .current(options[0])
        .allow_custom_value(False)
    )
