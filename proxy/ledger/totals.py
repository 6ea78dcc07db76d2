"""Selecting calls, and their sums: the one place that says what each figure in a report counts."""

from collections.abc import Iterable
from itertools import chain
from operator import sub
from typing import Any, Literal, Self, get_args

from msgspec import Struct, field
from msgspec.structs import astuple

from proxy.ledger.period import Period
from proxy.ledger.record import LEVERS, CallRecord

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
    "workload",
    "conversation",
]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
TIME_GROUPINGS: tuple[Grouping, ...] = ("day", "hour")

MAX_WORKLOADS = 200
"""The most that a report lists."""
OTHER_WORKLOADS = "(all others)"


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


class CorrectionTotal(Struct, frozen=True):
    """How often people corrected the answers that were routed one way."""

    task_class: str = field(name="class")
    rule: str
    tier: str
    count: int


class EffortEstimate(Struct, frozen=True):
    """Usage cannot show what lower effort saved, so this is in no other figure."""

    requests: int
    usd: float


class Totals(Struct, frozen=True, gc=False):
    """The sums of some calls. Every field adds up across calls."""

    requests: int = 0
    """Client requests. Errors are among them; the gateway's own and retried calls are not."""
    keepalives: int = 0
    retries: int = 0
    errors: int = 0
    incomplete: int = 0
    unpriced: int = 0
    tool_search_off: int = 0

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    tokens_saved: int = 0

    actual_usd: float = 0.0
    baseline_usd: float = 0.0
    saved_usd: float = 0.0
    cache_markers_usd: float = 0.0
    cache_lifetime_usd: float = 0.0
    formats_usd: float = 0.0
    trimming_usd: float = 0.0
    routing_usd: float = 0.0
    keepalive_usd: float = 0.0
    keepalive_return_usd: float = 0.0

    misses: int = 0
    miss_tokens: int = 0
    miss_usd: float = 0.0

    estimated: int = 0
    estimated_usd: float = 0.0
    """The calls at another model's prices, and their part of `actual_usd`."""
    other_levers: dict[str, float] = {}
    """The savings of levers that have no field above."""

    @classmethod
    def of(cls, record: CallRecord) -> Self:
        usage, miss, savings = record.usage, record.miss, record.savings
        keepalive = record.kind == "keepalive"
        request = record.kind == "request" and record.outcome != "retried"
        return cls(
            requests=int(request),
            keepalives=int(keepalive),
            retries=int(record.outcome == "retried"),
            errors=int(request and record.outcome == "error"),
            incomplete=int(record.outcome == "incomplete" or record.unreported_usd > 0),
            unpriced=int(not record.priced),
            tool_search_off=int(request and record.tool_search_off),
            input_tokens=usage.input,
            cache_read_tokens=usage.cache_read,
            cache_write_5m_tokens=usage.cache_write_5m,
            cache_write_1h_tokens=usage.cache_write_1h,
            output_tokens=usage.output,
            tokens_saved=sum(record.tokens_saved.values()),
            actual_usd=record.actual_usd,
            baseline_usd=record.baseline_usd,
            saved_usd=record.baseline_usd - record.actual_usd,
            cache_markers_usd=savings.get("cache_markers", 0.0),
            cache_lifetime_usd=savings.get("cache_lifetime", 0.0),
            formats_usd=savings.get("formats", 0.0),
            trimming_usd=savings.get("trimming", 0.0),
            routing_usd=savings.get("routing", 0.0),
            keepalive_usd=record.actual_usd if keepalive else 0.0,
            keepalive_return_usd=record.keepalive_return_usd,
            misses=1 if miss else 0,
            miss_tokens=miss.tokens if miss else 0,
            miss_usd=miss.usd if miss else 0.0,
            estimated=int(bool(record.priced_as)),
            estimated_usd=record.actual_usd if record.priced_as else 0.0,
            other_levers={name: usd for name, usd in savings.items() if name not in LEVERS},
        )

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        *columns, others = zip(astuple(cls()), *map(astuple, parts), strict=True)
        by_lever: dict[str, float] = {}
        for lever, usd in chain.from_iterable(map(dict.items, others)):
            by_lever[lever] = by_lever.get(lever, 0.0) + usd
        fields: list[Any] = [*map(sum, columns), by_lever]
        return cls(*fields)

    def less(self, part: Self) -> Self:
        """What is left without some of these calls."""
        others = {k: usd - part.other_levers.get(k, 0.0) for k, usd in self.other_levers.items()}
        fields: list[Any] = [*map(sub, astuple(self)[:-1], astuple(part)[:-1]), others]
        return type(self)(*fields)

    @property
    def figures(self) -> tuple[float, ...]:
        """The values of `FIGURES`."""
        return astuple(self)[: len(FIGURES)]

    @property
    def calls(self) -> int:
        return self.requests + self.keepalives + self.retries

    @property
    def has_calls(self) -> bool:
        """Whether these sum any call, even of a kind that has no count of its own."""
        return self.calls > 0 or self.prompt_tokens + self.output_tokens > 0

    @property
    def prompt_tokens(self) -> int:
        written = self.cache_write_5m_tokens + self.cache_write_1h_tokens
        return self.input_tokens + self.cache_read_tokens + written

    @property
    def by_lever(self) -> dict[str, float]:
        return {lever: getattr(self, f"{lever}_usd") for lever in LEVERS} | self.other_levers


FIGURES = Totals.__struct_fields__[: Totals.__struct_fields__.index("estimated")]
"""The columns of the stored rollups. The fields after them have rows of their own."""
ESTIMATED = "estimated"
"""Names the rollups' rows for estimated calls."""
