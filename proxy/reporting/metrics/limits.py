"""Budgets, rate limits, gates and access denials as Prometheus series."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

from proxy.reporting.metrics.series import Names, Registry
from routing_rules.budgets import Budget

Denial = Literal["host", "origin", "key", "admin_token", "resource"]

TOP_SUBJECTS = 10
MAX_SUBJECTS = 100


class BudgetSpend(NamedTuple):
    name: str
    budget: Budget
    spent: Mapping[str, float]
    """By subject, costliest first."""


class LimitMetrics:
    def __init__(self, registry: Registry) -> None:
        tally, gauge = registry.tally, registry.gauge
        self._subjects = Names((), MAX_SUBJECTS)
        self._actions = tally(
            "limit_actions", "Requests that a limit acted on.", limit=(), action=()
        )
        self._denials = tally(
            "access_denials", "Requests refused for access.", reason=get_args(Denial)
        )
        self._spent = gauge("budget_spent_usd", "Spend in this period.", "budget", "subject")
        self._thresholds = gauge("budget_threshold_usd", "Where a budget acts.", "budget", "action")
        self._paused = gauge("paused_conversations", "Conversations that await approval.", "gate")

    def declare(self, budgets: Iterable[str], rates: Iterable[str], gates: Iterable[str]) -> None:
        kinds = {"warn cap stop wait": budgets, "throttle": rates, "pause": gates}
        for actions, names in kinds.items():
            for name in names:
                for action in actions.split():
                    self._actions.add(0, name, action)

    def acted(self, limit: str, action: str) -> None:
        self._actions.add(1, limit, action)

    def denied(self, reason: Denial) -> None:
        self._denials.add(1, reason)

    def show(self, spends: Iterable[BudgetSpend], paused: Mapping[str, int]) -> None:
        for gauge in (self._spent, self._thresholds, self._paused):
            gauge.clear()
        for name, budget, spent in spends:
            for action, usd in budget.thresholds.items():
                self._thresholds.labels(name, action).set(usd)
            # Cheapest first, so that of the subjects that share a label, the costliest stands.
            for subject, usd in reversed(list(spent.items())):
                label = "dearest" if budget.per == "conversation" else self._subjects[subject]
                self._spent.labels(name, label).set(usd)
        for gate, conversations in paused.items():
            self._paused.labels(gate).set(conversations)
