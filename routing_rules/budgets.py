"""The sections of the rules that limit spend: budgets, rate limits and gates."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta

from routing_rules.errors import SettingError, quote
from routing_rules.fields import Count, Dollars, Globs, Section, doc
from routing_rules.patterns import Pattern
from routing_rules.vocabulary import Tier

Scope = Literal["key", "team", "project", "conversation", "gateway"]
BudgetPeriod = Literal["day", "month", "total"]

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


class Limit(Section, frozen=True, kw_only=True):
    """Covers the requests that match each list that is given."""

    keys: Annotated[Globs, doc("Only for keys whose name matches one of these globs.")] = ()
    teams: Annotated[Globs, doc("Only for these teams, as globs.")] = ()
    projects: Annotated[Globs, doc("Only for these projects, as globs.")] = ()

    def covers(self, **names: str) -> bool:
        """Takes the caller's `key`, `team` and `project`."""
        return all(pattern.matches(names[scope]) for scope, pattern in self.filters.items())

    @cached_property
    def filters(self) -> dict[str, Pattern]:
        lists = {"key": self.keys, "team": self.teams, "project": self.projects}
        return {scope: Pattern.from_globs(globs) for scope, globs in lists.items() if globs}


class Budget(Limit, frozen=True, kw_only=True):
    """Dollars that may be spent in a period, and what happens at each threshold."""

    per: Annotated[Scope, doc("Each of these has a budget of its own.")] = "key"
    period: Annotated[BudgetPeriod, doc("A day or month in UTC; `total` never resets.")] = "month"
    warn_usd: Annotated[Dollars | None, doc("Warn from this spend.")] = None
    cap_usd: Annotated[Dollars | None, doc("Use no tier above `cap_tier` from this spend.")] = None
    cap_tier: Annotated[Tier, doc("The highest tier, once `cap_usd` is spent.")] = "haiku"
    stop_usd: Annotated[Dollars | None, doc("Refuse requests from this spend.")] = None

    @property
    def thresholds(self) -> dict[str, float]:
        """Those that are set, by action, mildest first."""
        given = {"warn": self.warn_usd, "cap": self.cap_usd, "stop": self.stop_usd}
        return {action: usd for action, usd in given.items() if usd is not None}


class RateLimit(Limit, frozen=True, kw_only=True):
    """How fast requests may come."""

    per: Annotated[Scope, doc("Each of these has a limit of its own.")] = "key"
    requests_per_minute: Annotated[Count, doc("The most in one minute of the clock.")] = 0


class Gate(Limit, frozen=True, kw_only=True):
    """Pauses a conversation until `tokenthrift approve`. Any one condition is enough."""

    spend_usd: Annotated[Dollars, doc("At each multiple of this spend; 0 is off.")] = 0.0
    failed_rounds: Annotated[
        int, Meta(ge=0, le=32), doc("After this many failed tool rounds in a row; 0 is off.")
    ] = 0
    after_tool: Annotated[Globs, doc("Before the model sees a result of these tools.")] = ()
    wait_seconds: Annotated[
        float, Meta(ge=0, le=280), doc("How long a paused request waits before it is refused.")
    ] = 0.0

    @cached_property
    def tool_pattern(self) -> Pattern | None:
        return Pattern.from_globs(self.after_tool) if self.after_tool else None


def check_limits(
    budgets: Mapping[str, Budget], rate_limits: Mapping[str, RateLimit], gates: Mapping[str, Gate]
) -> None:
    sections = {"budgets": budgets, "rate_limits": rate_limits, "gates": gates}
    for section, limits in sections.items():
        for name in limits:
            if not _NAME.fullmatch(name):
                fix = "use up to 64 letters, digits, dots, dashes and underscores"
                raise SettingError((section, name), f"{quote(name)} cannot be a name", fix)
    for name, budget in budgets.items():
        _check_budget(name, budget)
    for name, rate_limit in rate_limits.items():
        if not rate_limit.requests_per_minute:
            fix = "give it `requests_per_minute`, of 1 or more"
            raise SettingError(("rate_limits", name), f"{quote(name)} has no rate", fix)
    for name, gate in gates.items():
        if not (gate.spend_usd or gate.failed_rounds or gate.after_tool):
            fix = "give it `spend_usd`, `failed_rounds` or `after_tool`"
            raise SettingError(("gates", name), f"{quote(name)} would never pause anything", fix)


def _check_budget(name: str, budget: Budget) -> None:
    if not budget.thresholds:
        fix = "give it `warn_usd`, `cap_usd` or `stop_usd`"
        raise SettingError(("budgets", name), f"{quote(name)} has no threshold", fix)
    for action, usd in budget.thresholds.items():
        if budget.stop_usd is not None and usd > budget.stop_usd:
            problem = f"`{action}_usd` is above `stop_usd`, so it would never be reached"
            raise SettingError(("budgets", name, f"{action}_usd"), problem, "lower it")
