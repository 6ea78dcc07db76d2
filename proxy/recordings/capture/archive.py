"""A data folder's captures: reading them, expiring them, and finding a conversation.

Each file is named by its UTC day, and opens with its retention period.
"""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from proxy.http import Clock
from proxy.jsonl import LINE_ERRORS, Skip, Skipped, parse_line, read_lines
from proxy.ledger.period import DAY
from proxy.ledger.record import CallRecord
from proxy.recordings.capture import DEFAULT_DAYS, FOLDER, MAX_DAYS
from proxy.recordings.capture.format import VERSION, Body, BundleHeader, Call, Header, Part, Record
from proxy.recordings.capture.parts import Parts
from proxy.storage.books import SqlBooks

_Line = Header | BundleHeader | Part | Call | Record
_decode = msgspec.json.Decoder(_Line).decode
_LATEST_TIME = 2**35

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 600
_NAME = re.compile(r"(\d{4}-\d\d-\d\d)-[\w-]+\.jsonl?")
_LONGEST_FIRST_LINE = 2**20

TURN_IT_ON = "Fix: run `tokenthrift serve --capture`, or set TOKENTHRIFT_CAPTURE=1"

_MATCHES_SHOWN = 5
_WRITING_SECONDS = 5.0
"""A call is booked just before its reply ends, and captured just after."""
_POLL_SECONDS = 0.1


class Captured(NamedTuple):
    call: Call
    parts: Parts


def read_file(path: Path, skip: Skip) -> Iterator[tuple[int, BundleHeader | Captured | Record]]:
    parts = Parts()
    for number, line in read_lines(path, skip):
        try:
            entry: _Line = parse_line(line, _decode)
            if isinstance(entry, Part):
                parts.add(entry)
            elif isinstance(entry, Call):
                _check(entry, parts)
        except LINE_ERRORS as error:
            skip(Skipped(str(path), number, str(error)))
            continue
        if isinstance(entry, Header | BundleHeader):
            if entry.version != VERSION:
                cause = f"format version {entry.version}; this tokenthrift reads version {VERSION}"
                skip(Skipped(str(path), number, cause))
                return
            parts = Parts()
        if isinstance(entry, Call):
            yield number, Captured(entry, parts)
        elif isinstance(entry, BundleHeader | Record):
            yield number, entry


def _check(call: Call, parts: Parts) -> None:
    if not 0 <= call.at < _LATEST_TIME:
        raise ValueError("`at` is not a time")
    bodies: list[Body] = [call.received, *(attempt.sent for attempt in call.attempts)]
    for body in bodies:
        parts.check([*body.before, *body.messages, *body.after])
    rules = (call.rules.effective, call.rules.classifier) if call.rules else ()
    parts.check(number for number in (call.reply, *rules) if number is not None)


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


class ArchiveError(Exception):
    """A conversation cannot be found. The message names the cause and the fix."""


class Found(NamedTuple):
    name: str
    """A conversation's ID, or a session's name."""
    requests: list[Captured]
    """Oldest first, and never empty."""
    records: list[CallRecord]


class Archive:
    """A data folder's unexpired captures. Raises `ArchiveError` if there are none."""

    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / FOLDER
        self.skipped: dict[Skipped, None] = {}
        self.files = sweep(self.folder, time.time())
        if not self.files and not self._first_file_appears():
            raise ArchiveError(
                f"nothing is captured in {self.folder}: capture is off by default, and what it"
                f" keeps expires. {TURN_IT_ON}. If it is on, check --data-dir"
            )

    @property
    def days(self) -> int:
        """The retention period that was last in force."""
        periods = [kept.days for kept in self.files if kept.days < MAX_DAYS]
        return periods[-1] if periods else DEFAULT_DAYS

    def requests(self) -> Iterator[Captured]:
        for path, _ in self.files:
            if path.suffix == ".jsonl":
                for _, entry in read_file(path, self.skipped.setdefault):
                    if isinstance(entry, Captured) and entry.call.conversation:
                        yield entry

    def find(self, name: str, ledger: SqlBooks) -> Found:
        """Finds a conversation by its ID, a call's ID or a session, or by a unique prefix."""
        deadline = time.time() + _WRITING_SECONDS
        while True:
            found = self._find(name, ledger)
            if not _is_being_written(found) or time.time() > deadline:
                break
            time.sleep(_POLL_SECONDS)
            self.skipped.clear()
            self.files = sweep(self.folder, time.time())
        if found.requests:
            return found
        if found.records:
            raise ArchiveError(
                f"conversation {found.name} is in the ledger but not in {self.folder}: capture was"
                f" off, it has expired, or another node served it. {TURN_IT_ON}"
            )
        raise ArchiveError(
            f"no captured conversation, call or session starts with {name!r}. Replies name theirs"
            " in x-tokenthrift-conversation, and `tokenthrift recall` finds one by its words"
        )

    def _find(self, name: str, ledger: SqlBooks) -> Found:
        lowered = name.lower()
        booked = {record.conversation for record in ledger.find_calls(lowered, _MATCHES_SHOWN)}
        matches: dict[str, list[Captured]] = {conversation: [] for conversation in booked}
        for each in self.requests():
            call = each.call
            if call.conversation in booked or call.conversation.startswith(lowered):
                matches.setdefault(call.conversation, []).append(each)
            if call.session.startswith(name):
                matches.setdefault(call.session, []).append(each)
        if name not in matches and len(matches) > 1:
            some = ", ".join(sorted(matches)[:_MATCHES_SHOWN])
            raise ArchiveError(f"{name!r} could mean several, such as {some}. Fix: give more of it")
        name = name if name in matches else next(iter(matches), lowered)
        requests = sorted(matches.get(name, []), key=lambda each: each.call.at)
        conversations = dict.fromkeys(each.call.conversation for each in requests) or [name]
        records = [record for each in conversations for record in ledger.conversation(each)]
        return Found(name, requests, sorted(records, key=lambda record: record.at))

    def _first_file_appears(self) -> bool:
        time.sleep(_POLL_SECONDS)
        self.files = sweep(self.folder, time.time())
        return bool(self.files)


def _is_being_written(found: Found) -> bool:
    captured = {attempt.id for each in found.requests for attempt in each.call.attempts}
    recently = time.time() - _WRITING_SECONDS
    return any(
        record.kind == "request"
        and record.id not in captured
        and record.at + record.duration_seconds > recently
        for record in found.records[-1:]
    )
