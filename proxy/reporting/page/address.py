"""The page's query parameters. Every state of the page has a URL, so it can be linked to."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self
from urllib.parse import urlencode

from proxy.ledger.period import Period
from proxy.ledger.totals import Grouping
from routing_rules.errors import quote

ALL_TIME = "all"
PERIODS = {
    "today": ("Today", "today"),
    "24h": ("24 hours", "in the last 24 hours"),
    "7d": ("7 days", "in the last 7 days"),
    "30d": ("30 days", "in the last 30 days"),
    "month": ("This month", "this month"),
    ALL_TIME: ("All time", "so far"),
}
"""By the value of `since`: the picker's label, and the words for use in a sentence."""

BREAKDOWNS: tuple[Grouping, ...] = ("class", "rule", "project", "client", "key", "team")
VIEWS = {"": "Savings", "context": "Context", "rules": "Rules"}
"""By the value of `view`: its label."""

_BILLINGS = ("api", "subscription")
_TABLES = (
    *("conversations", "breakdown", "models", "workloads", "corrections", "unsettled"),
    *("projects", "servers", "tools", "files", "other-rules"),
)
_MAX_LENGTH = 256


@dataclass(frozen=True, slots=True)
class Address:
    since: str = "30d"
    until: str = ""
    billing: str = ""
    """Empty shows billed traffic, or subscription traffic if there is nothing else."""
    by: Grouping = "class"
    conversation: str = ""
    page: int = 1
    view: str = ""
    project: str = ""
    table: str = ""
    """The one that is opened in full. `page` is a page of it, or of the conversation."""

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> Self:
        """Reads a URL's query. Raises ValueError with the cause."""

        def text(name: str) -> str:
            if len(value := query.get(name, "").strip()) > _MAX_LENGTH:
                raise ValueError(f"`{name}` is longer than {_MAX_LENGTH} characters")
            return value

        def one_of(name: str, choices: tuple[str, ...]) -> Any:
            if (value := text(name).lower()) and value not in choices:
                raise ValueError(f"`{name}` cannot be {quote(value)}. Use {', '.join(choices)}")
            return value

        if not re.fullmatch("[1-9][0-9]{0,8}", page := text("page") or "1"):
            raise ValueError(f"`page` cannot be {quote(page)}. Use a whole number from 1")
        usual = cls()
        is_open = "since" in query or "until" in query
        since, until = text("since") or (ALL_TIME if is_open else usual.since), text("until")
        return cls(
            since=since.lower() if since.lower() in PERIODS else since,
            until="" if until.lower() == "now" else until,
            billing=one_of("billing", _BILLINGS),
            by=one_of("by", BREAKDOWNS) or usual.by,
            conversation=text("conversation"),
            page=int(page),
            view=one_of("view", tuple(filter(None, VIEWS))),
            project=text("project"),
            table=one_of("table", _TABLES),
        )

    def period(self, now: float) -> Period:
        """The period, as `report` reads `--since` and `--until`. Raises ValueError."""
        return Period.parse(None if self.since == ALL_TIME else self.since, self.until or None, now)

    @property
    def is_custom(self) -> bool:
        return bool(self.until) or self.since not in PERIODS

    @property
    def when(self) -> str:
        return "in this period" if self.is_custom else PERIODS[self.since][1]

    def link(self, **changes: Any) -> str:
        """This address with changes, as a relative URL that works behind a path prefix.

        It leads to the first page unless another is named.
        """
        target, usual = replace(self, **{"page": 1, **changes}), asdict(Address())
        fields = {
            name: value
            for name, value in asdict(target).items()
            if value != usual[name] or (name == "since" and target.until)
        }
        return f"./?{urlencode(fields, errors='replace')}" if fields else "./"
