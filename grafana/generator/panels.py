"""The kinds of panel, and the layout that the dashboards share."""

from collections.abc import Mapping, Sequence
from itertools import count
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import (
    CustomVariable,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    FieldColor,
    ThresholdsConfig,
)
from grafana_foundation_sdk.models.common import (
    BarGaugeDisplayMode,
    BigValueGraphMode,
    DataSourceRef,
    GraphDrawStyle,
    LegendDisplayMode,
    LegendPlacement,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
    ValueMap,
    ValueMappingResult,
    VariableOption,
)

from grafana.generator.queries import BILLING, IS_EXACT, quantile

USD, SHARE, NUMBER, SECONDS = "currencyUSD", "percentunit", "short", "s"

Colors = Sequence[Threshold]
NEUTRAL: Colors = (Threshold(color="blue"),)
WASTE: Colors = (Threshold(color="orange"),)
RED_BELOW_ZERO: Colors = (Threshold(color="red"), Threshold(0, "green"))
RED_FROM_ONE: Colors = (Threshold(color="green"), Threshold(1, "red"))

DATASOURCE = "datasource"
_SOURCE = DataSourceRef("prometheus", f"${{{DATASOURCE}}}")
_DECIMALS = {USD: 2, SHARE: 1}
_POINTS = 96

Panel = stat.Panel | bargauge.Panel | timeseries.Panel
_P = TypeVar("_P", stat.Panel, bargauge.Panel, timeseries.Panel)
_TAG = "tokenthrift"
_COLUMNS = 24


def figure(title: str, about: str, query: str, unit: str, colors: Colors = NEUTRAL) -> stat.Panel:
    """One number for the whole range."""
    return (
        _described(stat.Panel(), title, about, unit)
        .with_target(_target(query, title).instant())
        .reduce_options(_last_value())
        .graph_mode(BigValueGraphMode.NONE)
        .thresholds(_thresholds(colors))
        .height(4)
    )


def ranking(
    title: str,
    about: str,
    query: str,
    label: str,
    unit: str,
    colors: Colors = NEUTRAL,
    keep_zeros: bool = False,
) -> bargauge.Panel:
    """A bar for each value of `label` that is not zero over the whole range, largest first."""
    shown = query if keep_zeros else f"({query}) != 0"
    return (
        _described(bargauge.Panel(), title, about, unit)
        .with_target(_target(f"sort_desc({shown})", f"{{{{{label}}}}}").instant())
        # Without a display name, Grafana leaves a lone bar unlabelled.
        .display_name(f"${{__field.labels.{label}}}")
        .reduce_options(_last_value())
        .orientation(VizOrientation.HORIZONTAL)
        .display_mode(BarGaugeDisplayMode.BASIC)
        .thresholds(_thresholds(colors))
        .min(0)
        .no_value("None")
    )


def lines(title: str, about: str, queries: Mapping[str, str], unit: str) -> timeseries.Panel:
    """A line chart. `queries` maps each legend to its query."""
    panel = (
        _described(timeseries.Panel(), title, about, unit)
        .interval("1m")
        .max_data_points(_POINTS)
        .color_scheme(FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .show_points(VisibilityMode.ALWAYS)  # Traffic comes in bursts.
        .point_size(4)
        .axis_soft_min(0)
        .legend(_legend())
        .tooltip(
            common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING)
        )
    )
    for ref_id, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_target(query, legend, ref_id).range())
    return panel


def bars(title: str, about: str, queries: Mapping[str, str], unit: str) -> timeseries.Panel:
    """A stacked bar chart of the amounts in each step."""
    nonzero = {legend: f"({query}) != 0" for legend, query in queries.items()}
    return (
        lines(title, about, nonzero, unit)
        .draw_style(GraphDrawStyle.BARS)
        .fill_opacity(80)
        .show_points(VisibilityMode.NEVER)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .no_value("None")
    )


def percentiles(title: str, about: str, histogram: str, unit: str) -> timeseries.Panel:
    shares = {"median": 0.5, "90th percentile": 0.9, "99th percentile": 0.99}
    return lines(title, about, {name: quantile(histogram, q) for name, q in shares.items()}, unit)


def _described(panel: _P, title: str, about: str, unit: str) -> _P:
    if unit in _DECIMALS:
        panel.decimals(_DECIMALS[unit])
    return panel.title(title).description(about).datasource(_SOURCE).unit(unit).height(8)


def _target(query: str, legend: str, ref_id: str = "A") -> prometheus.Dataquery:
    return (
        prometheus.Dataquery().datasource(_SOURCE).expr(query).legend_format(legend).ref_id(ref_id)
    )


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"]).values(False)


def _thresholds(colors: Colors) -> ThresholdsConfig:
    return ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(list(colors))


def _legend() -> common.VizLegendOptions:
    return (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(LegendDisplayMode.LIST)
        .placement(LegendPlacement.BOTTOM)
    )


def laid_out(name: str, title: str, *rows: Sequence[Panel], has_dollars: bool = True) -> Dashboard:
    """A dashboard of these rows. The panels of a row share its width equally."""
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
    for row in ([_kind_of_totals()], *rows):
        for panel in row:
            dashboard.with_panel(panel.id(next(ids)).span(_COLUMNS // len(row)))
    return dashboard


def _kind_of_totals() -> stat.Panel:
    kinds = {
        "1": ValueMappingResult("Exact: from the recording rules", "green"),
        "0": ValueMappingResult("Estimated: the recording rules do not cover this range", "orange"),
    }
    about = (
        "Without prometheus/recording.yml, totals are estimated from the scrapes, and can be off"
        " around a restart. `tokenthrift grafana` writes that file out. Bill from the ledger."
    )
    return (
        figure("Totals", about, IS_EXACT, NUMBER)
        .mappings([ValueMap(options=kinds)])
        .text(common.VizTextDisplayOptions().value_size(16))
        .height(2)
    )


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
