"""The dashboard of spend and savings."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generator.panels import (
    NUMBER,
    RED_BELOW_ZERO,
    RED_FROM_ONE,
    SHARE,
    USD,
    WASTE,
    Panel,
    bars,
    figure,
    laid_out,
    lines,
    ranking,
)
from grafana.generator.queries import RANGE, STEP, count, month_projection, net_usd, ratio, usd
from proxy.reporting.report import ASSUMPTION
from proxy.reporting.trials import SINGLE_STEPS

_BASELINE = "What the same requests would have cost if sent directly."
_THIS_MONTH = "now/M"


def dashboard() -> Dashboard:
    return laid_out("cost", "Cost", _headlines(), _over_time(), _levers(), _shares(), _workloads())


def _headlines() -> list[Panel]:
    saved = net_usd("savings", RANGE)
    return [
        figure("Spent", "Upstream calls, keep-alives included.", usd("spend", RANGE), USD),
        figure("Without the gateway", _BASELINE, usd("baseline", RANGE), USD),
        figure("Saved", f"Net of losses. {ASSUMPTION}", saved, USD, RED_BELOW_ZERO),
        figure(
            "Saved, of baseline",
            ASSUMPTION,
            ratio(saved, usd("baseline", RANGE)),
            SHARE,
            RED_BELOW_ZERO,
        ).no_value("No traffic"),
        figure(
            "Month's projection",
            "Spend so far this month (UTC), plus the rest of it at the last seven days' pace."
            " Zoomed in on the past, it is the projection as of the range's end.",
            month_projection(),
            USD,
        )
        .time_from(_THIS_MONTH)
        .hide_time_override(True),
        figure(
            "Unpriced or estimated calls",
            "Calls to a model without a price. The dollars leave them out, or for a new Claude are"
            " an estimate at its family's latest prices. Price it in the rules.",
            f"({count('unpriced_calls', RANGE)}) + ({count('estimated_calls', RANGE)})",
            NUMBER,
            RED_FROM_ONE,
        ),
    ]


def _over_time() -> list[Panel]:
    return [
        lines(
            "Spend against baseline",
            f"Dollars in each step. The baseline is {_BASELINE.lower()}",
            {"spent": usd("spend", STEP), "without the gateway": usd("baseline", STEP)},
            USD,
        ).fill_opacity(15),
        bars(
            "Savings over time",
            "Net dollars in each step, with losses below the line. A cache write or a keep-alive"
            " is a loss until a later request reads it.",
            {"{{lever}}": net_usd("savings", STEP, by="lever")},
            USD,
        ),
    ]


def _levers() -> list[Panel]:
    return [
        ranking(
            "Savings by lever",
            f"Net of losses, and adding up to the saving. {ASSUMPTION}",
            net_usd("savings", RANGE, by="lever"),
            "lever",
            USD,
            RED_BELOW_ZERO,
        ),
        ranking(
            "Losses by lever",
            "On the calls where a lever cost more than it saved. Already taken off the savings.",
            usd("savings_losses", RANGE, by="lever"),
            "lever",
            USD,
            WASTE,
        ),
        ranking(
            "What a preset would have saved",
            f"On calls made under the observe preset. {ASSUMPTION}",
            net_usd("would_save", RANGE, by="preset"),
            "preset",
            USD,
            RED_BELOW_ZERO,
        ).no_value("Only under observe"),
    ]


def _shares() -> list[Panel]:
    meanings = {
        "model": "The model that served the call.",
        "class": "The kind of task. The rules' `classes` give each one its tier.",
        "client": "The program that made the request.",
        "project": "The x-tokenthrift-project header.",
    }
    return [
        ranking(f"Spend by {label}", about, usd(f"{label}_spend", RANGE, by=label), label, USD)
        for label, about in meanings.items()
    ]


def _workloads() -> list[Panel]:
    about = (
        "Recurring jobs: one system prompt and set of tools, or the x-tokenthrift-workload header."
        " The gateway's page says which client and model each ID belongs to."
    )
    spend = usd("workload_spend", RANGE, by="workload")
    dearest = f"topk(10, {spend})"
    # Every node reads these gauges from the one database, so they are never added up.
    labels = "workload, requested_model, candidate, verdict"
    samples = f"max by ({labels}) (tokenthrift_shadow_samples)"
    saving = f'max by ({labels}) (tokenthrift_shadow_saving_ratio{{verdict!~"fails|promoted"}})'
    saving += f" * on (workload) group_left () ({spend})"

    def named(query: str) -> str:
        return f'label_join({query}, "trial", " · ", "workload", "candidate", "verdict")'

    return [
        ranking("Spend by workload", f"The ten dearest. {about}", dearest, "workload", USD),
        ranking(
            "Shadow verdicts",
            f"Each candidate's verdict now, with its number of samples. {SINGLE_STEPS}",
            named(f"topk(15, {samples})"),
            "trial",
            NUMBER,
        ),
        ranking(
            "Adopting would save",
            "An estimate: the share saved on the samples, times the workload's spend in the range.",
            named(f"topk(15, {saving})"),
            "trial",
            USD,
        ),
    ]
