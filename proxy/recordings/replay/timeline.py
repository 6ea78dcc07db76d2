"""Puts every request of every recording on one clock."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from proxy.recordings.replay.recording import Exchange, Recording

SECONDS_BETWEEN_UNDATED = 2 * 24 * 3600.0
"""Long enough for the last keep-alive to be sent and for the cache to go cold."""
_UNDATED_START = 946_684_800.0  # 2000-01-01, which nobody will take for a real date.


class Turn(NamedTuple):
    at: float
    recording: Recording
    number: int
    exchange: Exchange


def timeline(recordings: Sequence[Recording]) -> Iterator[Turn]:
    """Dated recordings interleave as they did. The others follow, one at a time."""
    end = _UNDATED_START
    for turn in _interleave([recording for recording in recordings if recording.dated]):
        end = turn.at
        yield turn
    for recording in recordings:
        if not recording.dated:
            shift = end // 1 + SECONDS_BETWEEN_UNDATED - recording.times[0]
            for turn in _turns(recording, shift):
                end = turn.at
                yield turn


def _turns(recording: Recording, shift: float = 0.0) -> Iterator[Turn]:
    for number, exchange in enumerate(recording.exchanges()):
        yield Turn(exchange.at + shift, recording, number, exchange)


def _interleave(recordings: Sequence[Recording]) -> Iterator[Turn]:
    """Like `heapq.merge`, but a recording is opened only when the clock reaches it."""
    heap: list[tuple[float, int, Turn | None, Iterator[Turn]]] = [
        (recording.times[0], order, None, _turns(recording))
        for order, recording in enumerate(recordings)
    ]
    heapq.heapify(heap)
    while heap:
        _, order, turn, rest = heapq.heappop(heap)
        if turn:
            yield turn
        if following := next(rest, None):
            heapq.heappush(heap, (following.at, order, following, rest))
