"""Deciding from the meters' readings whether a request may go, and wording a refusal. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from proxy.http import WholeResponse, error_response
from proxy.prompt.clients import Caller
from proxy.server.budgets.claims import MINUTE, Claim, LimitCheck
from proxy.storage.meters import Meter
from proxy.storage.pauses import Pause
from routing_rules.budgets import Budget, RateLimit
from routing_rules.errors import printable

_SPANS = {"day": " today (UTC)", "month": " this month (UTC)", "total": ""}
_RETRY_SECONDS = 5
_IN_DOUBT = (
    "This login counts as billed, since no reply has shown it to be a subscription."
    " If it is one, set `logins.billing: subscription` in the rules."
)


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
class LimitVerdict:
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


def judge(check: LimitCheck, readings: Readings) -> LimitVerdict:
    """Admits a request only while spend plus reservations is under every stop threshold.

    So all that was admitted before it fits the budget, and it alone can overshoot.
    """
    crossings, crowded = [], None
    for claim in () if check.is_exempt else check.budgets:
        budget, spent = claim.limit, readings.used[claim.meter]
        if budget.stop_usd is not None:
            if spent >= budget.stop_usd:
                return LimitVerdict(stopped=Crossing(claim, "stop", spent))
            if spent + readings.held[claim.meter] >= budget.stop_usd:
                crowded = Crossing(claim, "wait", spent)
        if budget.cap_usd is not None and spent >= budget.cap_usd:
            crossings.append(Crossing(claim, "cap", spent))
        elif budget.warn_usd is not None and spent >= budget.warn_usd:
            crossings.append(Crossing(claim, "warn", spent))

    gates = {claim.name for claim in check.gates}
    pauses = [pause for pause in readings.pauses if pause.gate in gates and not pause.booked]
    if paused := tuple(pause for pause in pauses if pause.approved_at is None):
        return LimitVerdict(paused=paused)
    for rate in check.rates:
        if readings.used[rate.meter] >= rate.limit.requests_per_minute:
            return LimitVerdict(throttled=rate)
    return LimitVerdict(crowded=crowded, crossings=tuple(crossings), approved=tuple(pauses))


def refusal(verdict: LimitVerdict, caller: Caller, now: float, is_down: bool) -> WholeResponse:
    if verdict.stopped:
        problem = f"{describe(verdict.stopped)}. No more requests are sent."
        return _final(caller, f"{problem} {_IN_DOUBT}" if caller.billing_in_doubt else problem)
    if verdict.paused:
        causes = "; ".join(f"{pause.reason} (gate {pause.gate})" for pause in verdict.paused)
        problem = f"this conversation is paused: {causes}."
        if is_down:
            problem += " It cannot be approved until the gateway's database is back."
            return _for_now(503, "api_error", problem, _RETRY_SECONDS)
        ids = " ".join(pause.id for pause in verdict.paused)
        return _final(caller, f"{problem} To go on, an operator runs: tokenthrift approve {ids}")
    if rate := verdict.throttled:
        problem = (
            f"the rate limit {rate.name} is {rate.limit.requests_per_minute} requests a minute"
        )
        return _for_now(429, "rate_limit_error", problem, rate.meter.start + MINUTE - now)
    assert verdict.crowded
    problem = (
        f"requests in flight have reserved the rest of the budget {verdict.crowded.claim.name}"
    )
    return _for_now(429, "rate_limit_error", problem, _RETRY_SECONDS)


def describe(crossing: Crossing) -> str:
    claim, action = crossing.claim, crossing.action
    budget = claim.limit
    who = f"{budget.per} {printable(claim.meter.subject) or '(none)'}"
    return (
        f"{'the gateway' if budget.per == 'gateway' else who} has spent"
        f" ${crossing.spent_usd:.2f}{_SPANS[budget.period]},"
        f" and the budget {claim.name} {action}s at ${budget.thresholds[action]:g}"
    )


def _final(caller: Caller, problem: str) -> WholeResponse:
    """A refusal that clients will not retry.

    On 400 or 403 Claude Code strips features and tries older models, and others retry a 429. Codex
    retries every status but 400.
    """
    response = error_response(400 if caller.client == "codex" else 402, "billing_error", problem)
    response.headers["x-should-retry"] = "false"
    return response


def _for_now(status: int, error_type: str, problem: str, seconds: float) -> WholeResponse:
    response = error_response(status, error_type, problem)
    response.headers["retry-after"] = str(max(1, math.ceil(seconds)))
    return response
