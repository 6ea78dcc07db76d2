"""The view of one conversation, call by call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.reporting.page import charts

CALLS_A_PAGE = 150

_MIN_SLOTS = 12
_NOTABLE_PAUSE_SECONDS = 240


class TimelineRow(NamedTuple):
    number: int
    call: CallRecord
    pause: str
    """How long nothing was sent before it, if that is worth saying."""


class ModelSpan(NamedTuple):
    """Neighbouring calls on one model."""

    first: int
    calls: int
    model: str
    tier: str


@dataclass(frozen=True, slots=True)
class Timeline:
    first: CallRecord
    last: CallRecord
    accounts: dict[bool, Totals]
    """By whether the dollars are notional. A change of credential can give a conversation both."""
    peak_context: int
    page: int
    pages: int
    rows: list[TimelineRow]
    runs: list[ModelSpan]
    slots: int
    axis: charts.Axis

    @classmethod
    def of(cls, calls: Sequence[CallRecord], page: int) -> Self:
        """One page of the calls. A page past the end shows the last."""
        pages = math.ceil(len(calls) / CALLS_A_PAGE)
        page = min(page, pages)
        start = (page - 1) * CALLS_A_PAGE
        rows = [
            TimelineRow(index + 1, call, _pause(calls[index - 1], call) if index else "")
            for index, call in enumerate(calls[start : start + CALLS_A_PAGE], start)
        ]
        highest = max(10, *(row.call.usage.prompt for row in rows))
        return cls(
            first=calls[0],
            last=calls[-1],
            accounts={
                kind: Totals.sum(Totals.of(call) for call in calls if call.subscription == kind)
                for kind in sorted({call.subscription for call in calls})
            },
            peak_context=max(call.usage.prompt for call in calls),
            page=page,
            pages=pages,
            rows=rows,
            runs=_runs(rows),
            slots=max(len(rows), _MIN_SLOTS),
            axis=charts.Axis.up_to(highest, lambda tokens, _: charts.short_count(tokens)),
        )


def _runs(rows: Sequence[TimelineRow]) -> list[ModelSpan]:
    runs, first = [], 0
    for (model, tier), group in groupby(rows, lambda row: (row.call.model, row.call.tier)):
        runs.append(ModelSpan(first, len(list(group)), model, tier))
        first += runs[-1].calls
    return runs


def _pause(before: CallRecord, call: CallRecord) -> str:
    seconds = call.at - before.at - before.duration_seconds
    if seconds < _NOTABLE_PAUSE_SECONDS:
        return ""
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
