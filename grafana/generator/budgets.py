"""The dashboard of budget use, and of requests refused by limits or access control."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generator.panels import (
    NUMBER,
    RED_FROM_ONE,
    SHARE,
    USD,
    Panel,
    bars,
    figure,
    laid_out,
    lines,
    ranking,
)
from grafana.generator.queries import RANGE, STEP, count, ratio, usd

# Every node reads these gauges from the one database, so they are never added up.
_SPENT = "max by (budget, subject) (tokenthrift_budget_spent_usd)"
_LIMIT = "max by (budget) (tokenthrift_budget_threshold_usd)"
_PAUSED = "sum(max by (gate) (tokenthrift_paused_conversations))"


def dashboard() -> Dashboard:
    return laid_out("budgets", "Budgets and access", _headlines(), _budgets(), _refusals())


def _headlines() -> list[Panel]:
    def acted(title: str, about: str, action: str) -> Panel:
        query = count("limit_actions", RANGE, where=f'action="{action}"')
        return figure(title, about, query, NUMBER, RED_FROM_ONE)

    return [
        figure("Awaiting approval", "Conversations paused now.", _PAUSED, NUMBER, RED_FROM_ONE),
        acted("Stopped by a budget", "Requests refused because a budget was spent.", "stop"),
        acted("Under a cap", "Requests made while a budget capped the tier.", "cap"),
        acted("Rate-limited", "Requests refused for coming too fast.", "throttle"),
    ]


def _budgets() -> list[Panel]:
    return [
        ranking(
            "Budget used",
            "The costliest subject's spend in this period, against the budget's last threshold.",
            ratio(f"max by (budget) ({_SPENT})", _LIMIT),
            "budget",
            SHARE,
            RED_FROM_ONE,
            keep_zeros=True,
        ),
        lines(
            "Spend against budgets",
            "Each budget's ten costliest keys, teams or projects, in billed dollars.",
            {"{{budget}}: {{subject}}": _SPENT, "{{budget}}: limit": _LIMIT},
            USD,
        ),
    ]


def _refusals() -> list[Panel]:
    return [
        ranking(
            "Spend by team",
            "By the team of the issued key.",
            usd("team_spend", RANGE, "team"),
            "team",
            USD,
        ),
        bars(
            "What the limits did",
            "Requests that a budget, a rate limit or a gate acted on.",
            {"{{action}}": count("limit_actions", STEP, "action")},
            NUMBER,
        ),
        ranking(
            "Access denied",
            "Requests refused for their Host, Origin, key, admin token or resource.",
            count("access_denials", RANGE, "reason"),
            "reason",
            NUMBER,
        ),
    ]
