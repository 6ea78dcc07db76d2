"""The geometry of the charts, as fractions of a plot, so that they fit any width."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from proxy.ledger.totals import Totals

_MAX_COLUMNS = 92
_MIN_COLUMNS = 7
_MAX_LABELS = 8
_HOURLY_DAYS = 3


@dataclass(frozen=True, slots=True)
class Axis:
    top: float
    ticks: list[tuple[float, str]]
    """Each tick's value and label."""

    @classmethod
    def up_to(cls, highest: float, label: Callable[[float, int], str]) -> Self:
        """Round steps from zero. `label` takes a value and the decimal places that it needs."""
        highest = highest if highest > 1e-9 else 1.0
        power = math.floor(math.log10(highest / 5))
        step = next(n * 10.0**power for n in (1, 2, 5, 10) if n * 10.0**power * 5 >= highest)
        steps = math.ceil(highest / step)
        places = 0 if step >= 1 else max(2, -math.floor(math.log10(step)))
        return cls(steps * step, [(n * step, label(n * step, places)) for n in range(steps + 1)])


class Column(NamedTuple):
    start: datetime
    name: str
    tick: str
    """Empty where a label would crowd its neighbours."""
    totals: Totals


@dataclass(frozen=True, slots=True)
class SpendChart:
    unit: str
    columns: list[Column]
    axis: Axis

    @classmethod
    def of(cls, times: Mapping[str, Totals], hourly: bool) -> Self:
        """From the first hour or day with calls to the last, gaps included."""
        by_time = {_moment(key): totals for key, totals in times.items()}
        days = 1
        if by_time and not hourly:
            days = math.ceil(((max(by_time) - min(by_time)).days + 1) / _MAX_COLUMNS)
            days = days if days == 1 else 7 * math.ceil(days / 7)
        columns = _columns(by_time, timedelta(hours=1) if hourly else timedelta(days=days))
        highest = max((max(c.totals.actual_usd, c.totals.baseline_usd) for c in columns), default=0)
        return cls(
            "hour" if hourly else "day" if days == 1 else f"{days} days",
            columns,
            Axis.up_to(highest, lambda usd, places: f"${usd:,.{places}f}"),
        )


def fits_in_hours(days: Mapping[str, Totals]) -> bool:
    return bool(days) and (_moment(max(days)) - _moment(min(days))).days < _HOURLY_DAYS


def lever_bars(totals: Totals) -> dict[str, tuple[float, float]]:
    """Each lever's left edge and width. Gains go right of a shared zero, and losses left."""
    levers = totals.by_lever
    lowest, highest = min(0, *levers.values()), max(0, *levers.values())
    reach = highest - lowest or 1.0
    return {
        name: ((min(usd, 0) - lowest) / reach, abs(usd) / reach) for name, usd in levers.items()
    }


def percent(fraction: float) -> str:
    return f"{fraction:z.2%}"


def short_count(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= size * 0.9995:
            return f"{float(f'{number / size:.3g}'):g}{suffix}"
    return f"{number:g}"


def _columns(by_time: Mapping[datetime, Totals], width: timedelta) -> list[Column]:
    if not by_time:
        return []
    first = min(by_time)
    parts: defaultdict[int, list[Totals]] = defaultdict(list)
    for moment, totals in by_time.items():
        parts[(moment - first) // width].append(totals)
    count = max(max(parts) + 1, _MIN_COLUMNS)
    hourly = width < timedelta(days=1)
    strides = (1, 2, 3, 6, 12) if hourly else (1, 2, 7, 14)
    stride = next(stride for stride in strides if count <= stride * _MAX_LABELS)
    columns = []
    for index in range(count):
        start = first + index * width
        day = f"{start.day} {start:%b}"
        if hourly:
            name, place = f"{day} {start:%H:%M}", start.hour
            tick = f"{start:%H:%M}" if start.hour else day
        else:
            name, place, tick = f"{start:%a} {day} {start.year}", index, day
        label = "" if place % stride else tick
        columns.append(Column(start, name, label, Totals.sum(parts[index])))
    return columns


def _moment(key: str) -> datetime:
    return datetime.fromisoformat(key).replace(tzinfo=UTC)
