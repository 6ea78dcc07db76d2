"""Spans of time as people name them. Days and months are UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Self

from msgspec import Struct

HOUR = 3600
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AGO = re.compile(r"([0-9]{1,6}) ?([mhdw])")
_UNIT_SECONDS = {"m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTH = re.compile(r"([0-9]{4})-([0-9]{1,2})")
_DATE = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}")
_FORMS = "30m, 12h, 7d, 4w, now, today, yesterday, month, 2026-12, 2026-12-24 or 2026-12-24T09:30"


class Period(Struct, frozen=True):
    """A time span from `since` up to but not including `until`. None is an open end."""

    since: float | None = None
    until: float | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None, now: float) -> Self:
        """Reads the two ends, including a named day or month whole. Raises ValueError."""
        start = None if since is None else _bounds(since, now)[0]
        end = None if until is None else _bounds(until, now)[1]
        if start is not None and end is not None and start >= end:
            raise ValueError(
                f"the period is empty: it starts at {timestamp(start)} and ends at {timestamp(end)}"
            )
        return cls(start, end)


def deadline(text: str, now: float) -> float:
    """A time to come: a length from now, or the end of a named day or month. Raises ValueError."""
    ahead = _AGO.fullmatch(text.strip().lower())
    try:
        at = now + int(ahead[1]) * _UNIT_SECONDS[ahead[2]] if ahead else _bounds(text, now)[1]
        shown = timestamp(at)
    except (ValueError, OverflowError):
        forms = "12h, 30d, 4w, 2027-03, 2027-03-24 or 2027-03-24T09:30"
        raise ValueError(f"cannot read {text!r} as a time. Write it like {forms}") from None
    if at <= now:
        raise ValueError(f"{shown} is not in the future")
    return at


def timestamp(at: float) -> str:
    """ISO 8601 in UTC, to the second."""
    return _moment(at).isoformat(timespec="seconds").replace("+00:00", "Z")


def _moment(at: float) -> datetime:
    return _EPOCH + timedelta(seconds=at)


def _bounds(text: str, now: float) -> tuple[float, float]:
    try:
        start, end = _named_span(text.strip().lower(), _moment(now))
        return start.astimezone(UTC).timestamp(), end.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"cannot read {text!r} as a time. Write it like {_FORMS}") from None


def _named_span(name: str, now: datetime) -> tuple[datetime, datetime]:
    day = timedelta(days=1)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if name == "now":
        return now, now
    if name == "month":
        name = f"{now.year}-{now.month}"
    if name == "today":
        return midnight, midnight + day
    if name == "yesterday":
        return midnight - day, midnight
    if ago := _AGO.fullmatch(name):
        moment = now - timedelta(seconds=int(ago[1]) * _UNIT_SECONDS[ago[2]])
        return moment, moment
    if month := _MONTH.fullmatch(name):
        first = datetime(int(month[1]), int(month[2]), 1, tzinfo=UTC)
        return first, (first + 31 * day).replace(day=1)
    moment = datetime.fromisoformat(name.upper())
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return moment, moment + day if _DATE.fullmatch(name) else moment
