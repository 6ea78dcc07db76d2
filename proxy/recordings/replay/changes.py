"""What differs between two replays of the same recordings, user turn by user turn."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from proxy.ledger.record import CallRecord
from proxy.recordings.replay.runner import Played, Result
from routing_rules.schema import Rules

MAX_TURNS = 200


@dataclass(frozen=True, slots=True)
class Served:
    """How one set of rules served a turn, at the first request where the two differ."""

    model: str
    tier: str
    effort: str
    """Empty unless the gateway lowered it."""
    rule: str
    usd: float
    """For all the turn's requests."""

    @classmethod
    def of(cls, calls: list[CallRecord], at: int) -> Self:
        call, usd = calls[at], math.fsum(each.actual_usd for each in calls)
        return cls(call.model, call.tier, call.effort, call.rule, usd)


@dataclass(frozen=True, slots=True)
class ChangedTurn:
    conversation: str
    request: int
    """The turn's first, counted from 1."""
    prompt: str
    before: Served
    after: Served
    difference_usd: float


@dataclass(frozen=True, slots=True)
class Changes:
    against: str
    """The rules that gave each `before`."""
    turns: list[ChangedTurn]
    """The largest differences first, whether up or down."""
    left_out: int

    @classmethod
    def between(cls, against: str, before: Result, after: Result) -> Self:
        pairs = zip(before.played, after.played, strict=True)
        turns = [turn for pair in pairs for turn in _changed_turns(*pair)]
        turns.sort(key=lambda turn: -abs(turn.difference_usd))
        return cls(against, turns[:MAX_TURNS], len(turns[MAX_TURNS:]))


def rule_hits(rules: Rules, result: Result) -> dict[str, int]:
    """Requests by rule: every ordered rule in its order, and then the others that had any."""
    hits = Counter(call.rule for played in result.played for call in played.answers.values())
    return {rule.name: 0 for rule in rules.rules} | dict(hits.most_common())


def _changed_turns(before: Played, after: Played) -> Iterator[ChangedTurn]:
    for start, end in itertools.pairwise([*before.typed, len(before.recording.times)]):
        numbers = [n for n in range(start, end) if n in before.answers and n in after.answers]
        old, new = ([played.answers[n] for n in numbers] for played in (before, after))
        for at, (one, other) in enumerate(zip(old, new, strict=True)):
            if (one.model, one.effort) != (other.model, other.effort):
                was, now = Served.of(old, at), Served.of(new, at)
                name, prompt = before.recording.id, before.typed[start]
                yield ChangedTurn(name, start + 1, prompt, was, now, now.usd - was.usd)
                break
