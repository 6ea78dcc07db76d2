"""The terms in which the ledger is queried."""

from typing import Literal, get_args

from msgspec import Struct

from proxy.ledger.period import Period

Grouping = Literal[
    "day",
    "hour",
    "model",
    "requested_model",
    "tier",
    "class",
    "rule",
    "client",
    "project",
    "key",
    "team",
    "conversation",
]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
TIME_GROUPINGS: tuple[Grouping, ...] = ("day", "hour")


class Selection(Struct, frozen=True):
    """Which calls to add up. Billed and subscription dollars are never added together."""

    period: Period = Period()
    subscription: bool = False


class MissTotal(Struct, frozen=True):
    cause: str
    where: str
    """Empty for expiries, which are added up whatever the length of the pause."""
    calls: int
    tokens: int
    usd: float
