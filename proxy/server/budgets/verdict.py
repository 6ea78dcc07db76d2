"""Deciding from the meters' readings whether a request may go. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from proxy.server.budgets.claims import Application, Claim
from proxy.storage.meters import Meter
from proxy.storage.pauses import Pause
from routing_rules.budgets import Budget, RateLimit


class Readings(NamedTuple):
    used: Mapping[Meter, float]
    held: Mapping[Meter, float]
    pauses: list[Pause]
    """The conversation's, those that this request trips included."""


class Crossing(NamedTuple):
    """A budget at one of its thresholds. `wait`: requests in flight have reserved the rest."""

    claim: Claim[Budget]
    action: Literal["warn", "cap", "stop", "wait"]
    spent_usd: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """Whether a request may go, and which limits acted on it."""

    stopped: Crossing | None = None
    paused: tuple[Pause, ...] = ()
    throttled: Claim[RateLimit] | None = None
    crowded: Crossing | None = None
    crossings: tuple[Crossing, ...] = ()
    approved: tuple[Pause, ...] = ()

    @property
    def admits(self) -> bool:
        return not (self.stopped or self.paused or self.throttled or self.crowded)


def judge(application: Application, readings: Readings) -> Verdict:
    """Admits a request only while spend plus reservations is under every stop threshold.

    So all that was admitted before it fits the budget, and it alone can overshoot.
    """
    crossings, crowded = [], None
    for claim in application.budgets:
        budget, spent = claim.limit, readings.used[claim.meter]
        if budget.stop_usd is not None:
            if spent >= budget.stop_usd:
                return Verdict(stopped=Crossing(claim, "stop", spent))
            if spent + readings.held[claim.meter] >= budget.stop_usd:
                crowded = Crossing(claim, "wait", spent)
        if budget.cap_usd is not None and spent >= budget.cap_usd:
            crossings.append(Crossing(claim, "cap", spent))
        elif budget.warn_usd is not None and spent >= budget.warn_usd:
            crossings.append(Crossing(claim, "warn", spent))

    gates = {claim.name for claim in application.gates}
    pauses = [pause for pause in readings.pauses if pause.gate in gates and not pause.booked]
    if paused := tuple(pause for pause in pauses if pause.approved_at is None):
        return Verdict(paused=paused)
    for rate in application.rates:
        if readings.used[rate.meter] >= rate.limit.requests_per_minute:
            return Verdict(throttled=rate)
    return Verdict(crowded=crowded, crossings=tuple(crossings), approved=tuple(pauses))
