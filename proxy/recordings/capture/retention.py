"""Expiring capture files, each named by its UTC day and opening with its retention period."""

import asyncio
import logging
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from proxy.http import Clock
from proxy.ledger.period import DAY
from proxy.recordings.capture import MAX_DAYS

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 600
_NAME = re.compile(r"(\d{4}-\d\d-\d\d)-[\w-]+\.jsonl?")
_LONGEST_FIRST_LINE = 2**20


class CaptureFile(NamedTuple):
    path: Path
    days: int


class _FirstLine(msgspec.Struct):
    days: int


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def sweep(folder: Path, now: float, at_most_days: int = MAX_DAYS) -> list[CaptureFile]:
    """Deletes the files that have expired, and returns the others, oldest day first."""
    kept = []
    for path in sorted(folder.glob("*.json*")):
        if (day_ended := _end_of_day(path)) is None:
            continue
        days = min(_days(path), at_most_days)
        if now < day_ended + days * DAY:
            kept.append(CaptureFile(path, days))
            continue
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("capture: cannot delete %s, which has expired: %s", path, error.strerror)
    return kept


async def keep_sweeping(folder: Path, clock: Clock, at_most_days: int) -> None:
    while True:
        await asyncio.to_thread(sweep, folder, clock(), at_most_days)
        await asyncio.sleep(_SWEEP_SECONDS)


def _end_of_day(path: Path) -> float | None:
    named = _NAME.fullmatch(path.name)
    try:
        day = datetime.fromisoformat(named[1] if named else "")
    except ValueError:
        return None
    return day.replace(tzinfo=UTC).timestamp() + DAY


def _days(path: Path) -> int:
    """A file's retention period, or the longest possible if it states none."""
    try:
        with path.open("rb") as file:
            days = msgspec.json.decode(file.readline(_LONGEST_FIRST_LINE), type=_FirstLine).days
    except (OSError, ValueError, RecursionError):
        return MAX_DAYS
    return days if days > 0 else MAX_DAYS
