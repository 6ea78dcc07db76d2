"""Recordings from clients' own logs. A session is read to index it, and again to play it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from proxy.recordings.replay.formats.logged_call import LoggedCall
from proxy.recordings.replay.formats.rebuilding import Rebuilder
from proxy.recordings.replay.formats.usage import ClientCache
from proxy.recordings.replay.recording import ASSUMED_GAP_SECONDS, Exchange, Format, Recording

_OPEN_SESSIONS = 16

Files = tuple[Path, ...]
"""The logs of one session."""


@dataclass(frozen=True, slots=True)
class LogFormat:
    """What differs from one client's logs to another's."""

    name: Format
    source: str
    read_again: Callable[[Files], list[LoggedCall]]
    headers: Callable[[Files, LoggedCall], Mapping[str, str]]
    scale_of: Callable[[str], float]
    usual_cache: ClientCache


class _Thread(NamedTuple):
    """The calls of one agent in one session, by their place among that session's."""

    start: float
    end: float
    name: str
    files: Files
    times: dict[int, float]
    fingerprints: dict[int, int]
    times_assumed: bool


class SessionIndex:
    def __init__(self, log_format: LogFormat) -> None:
        self._format = log_format
        self._threads: list[_Thread] = []
        self._open = lru_cache(_OPEN_SESSIONS)(self._rebuilt)

    def __reduce__(self) -> tuple[type["SessionIndex"], tuple[LogFormat]]:
        """Another process only plays the recordings, and opens their sessions for itself."""
        return SessionIndex, (self._format,)

    def add(self, files: Files, calls: Sequence[LoggedCall]) -> None:
        by_name: dict[str, dict[int, LoggedCall]] = defaultdict(dict)
        for number, call in enumerate(calls):
            by_name[f"{call.session}/{call.agent}" if call.agent else call.session][number] = call
        for name, own in by_name.items():
            times = _times(own, files[0])
            fingerprints = {number: _fingerprint(call) for number, call in own.items()}
            is_assumed = any(call.at is None for call in own.values())
            span = min(times.values()), max(times.values())
            self._threads.append(_Thread(*span, name, files, times, fingerprints, is_assumed))

    def recordings(self) -> Iterator[Recording]:
        seen: set[int] = set()
        # A resumed or forked session opens with a copy of its original, which ended first.
        for thread in sorted(self._threads, key=lambda t: ("/" in t.name, t.start, t.end)):
            times = {n: at for n, at in thread.times.items() if thread.fingerprints[n] not in seen}
            seen.update(thread.fingerprints.values())
            if times:
                yield Recording(
                    id=thread.name,
                    source=self._format.source,
                    format=self._format.name,
                    times=list(times.values()),
                    exchanges=partial(self._exchanges, thread.files, times),
                    times_assumed=thread.times_assumed,
                )

    def _rebuilt(self, files: Files) -> tuple[list[LoggedCall], Rebuilder]:
        calls = self._format.read_again(files)
        return calls, Rebuilder(calls, self._format.scale_of, self._format.usual_cache)

    def _exchanges(self, files: Files, times: Mapping[int, float]) -> Iterator[Exchange]:
        calls, rebuilder = self._open(files)
        for number, at in times.items():
            if number < len(calls):
                call = calls[number]
                yield rebuilder.exchange(call, at, self._format.headers(files, call))


def _times(own: Mapping[int, LoggedCall], path: Path) -> dict[int, float]:
    """In the order of time. A logged call is never earlier than the one logged before it."""
    known = [call.at for call in own.values() if call.at is not None]
    at = (known[0] if known else path.stat().st_mtime) - ASSUMED_GAP_SECONDS
    placed: dict[LoggedCall, float] = {}
    for call in own.values():
        if call.usage is None and call.kind != "step" and call.previous in placed:
            placed[call] = max(placed[call.previous], call.at or 0.0)
        else:
            at = placed[call] = at + ASSUMED_GAP_SECONDS if call.at is None else max(at, call.at)
    return dict(sorted(((n, placed[call]) for n, call in own.items()), key=lambda pair: pair[1]))


def _fingerprint(call: LoggedCall) -> int:
    if call.usage is None and call.kind != "step" and call.previous:
        return hash((call.previous.fingerprint, *call.turn))
    return call.fingerprint
