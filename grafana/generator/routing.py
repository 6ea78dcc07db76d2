"""The dashboard of routing and of the gateway's health."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generator.panels import (
    NUMBER,
    RED_FROM_ONE,
    SECONDS,
    SHARE,
    WASTE,
    Panel,
    bars,
    figure,
    laid_out,
    lines,
    percentiles,
    ranking,
)
from grafana.generator.queries import RANGE, STEP, count, ratio


def dashboard() -> Dashboard:
    rows = (_headlines(), _routing(), _health())
    return laid_out("routing", "Routing and health", *rows, has_dollars=False)


def _headlines() -> list[Panel]:
    def trouble(title: str, about: str, query: str) -> Panel:
        return figure(title, about, query, NUMBER, RED_FROM_ONE)

    return [
        figure("Requests", "From clients, without keep-alives.", count("requests", RANGE), NUMBER),
        trouble(
            "Failed requests",
            "Errors that reached the client.",
            count("requests", RANGE, where='outcome="error"'),
        ),
        figure(
            "Retries",
            "Refused calls that the gateway sent again, unseen by the client.",
            count("retries", RANGE),
            NUMBER,
        ),
        trouble(
            "Lever cooldowns",
            "Times that a lever was stopped: by a refusal, its loss limit or a fault upstream.",
            count("lever_rests", RANGE),
        ),
        trouble(
            "Failed reloads",
            "Edits of the rules that were refused. The gateway's log names the line and the fix.",
            count("rules_loads", RANGE, where='result="failed"'),
        ),
        trouble(
            "Storage failures",
            "Failed uses of the database. Calls may be missing from the ledger.",
            count("storage_failures", RANGE),
        ),
    ]


def _routing() -> list[Panel]:
    return [
        bars(
            "Tier mix",
            "Requests by the tier that served them.",
            {"{{tier}}": count("tier_requests", STEP, by="tier")},
            NUMBER,
        ),
        ranking(
            "Rule hits",
            "Requests by the rule that chose their model.",
            count("rule_hits", RANGE, by="rule"),
            "rule",
            NUMBER,
        ),
        ranking(
            "Escalations",
            "Moves up a tier. Many of them suggest that the rules route too low.",
            count("escalations", RANGE, by="cause"),
            "cause",
            NUMBER,
            WASTE,
        ),
        ranking(
            "Corrections",
            "Answers that a person doubted or rejected, by the rule that routed them.",
            count("corrections", RANGE, by="rule"),
            "rule",
            NUMBER,
            WASTE,
        ),
    ]


def _health() -> list[Panel]:
    prompt_tokens = count("tokens", STEP, where='type!="output"')
    return [
        percentiles(
            "Added latency",
            "From a request's arrival until it was sent upstream.",
            "added_latency_seconds",
            SECONDS,
        ),
        bars(
            "Upstream errors",
            "Failed calls by status, retried ones included. `none` means no answer.",
            {"{{status}}": count("upstream_errors", STEP, by="status")},
            NUMBER,
        ),
        lines(
            "Prediction error",
            "The gap between predicted and reported cache reads, as a share of prompt tokens."
            " If it stays high, upstream's cache does not behave as the gateway assumes.",
            {"error": ratio(count("cache_prediction_error_tokens", STEP), prompt_tokens)},
            SHARE,
        ),
    ]
