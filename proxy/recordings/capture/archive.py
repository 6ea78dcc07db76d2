"""Finding conversations among a data folder's captures."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from proxy.jsonl import Skipped
from proxy.ledger.record import CallRecord
from proxy.recordings.capture import DEFAULT_DAYS, FOLDER, MAX_DAYS
from proxy.recordings.capture.reading import Captured, read_file
from proxy.recordings.capture.retention import sweep
from proxy.storage.books import SqlBooks

TURN_IT_ON = "Fix: run `tokenthrift serve --capture`, or set TOKENTHRIFT_CAPTURE=1"

_MATCHES_SHOWN = 5
_WRITING_SECONDS = 5.0
"""A call is booked just before its reply ends, and captured just after."""
_POLL_SECONDS = 0.1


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
