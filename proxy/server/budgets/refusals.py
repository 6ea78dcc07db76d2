"""The errors that a client gets when a limit refuses its request."""

import math

from proxy.http import WholeResponse, error_response
from proxy.prompt.clients import Caller
from proxy.server.budgets.claims import MINUTE
from proxy.server.budgets.verdict import Crossing, Verdict
from routing_rules.errors import printable

_SPANS = {"day": " today (UTC)", "month": " this month (UTC)", "total": ""}
_RETRY_SECONDS = 5


def refusal(verdict: Verdict, caller: Caller, now: float, is_down: bool) -> WholeResponse:
    if verdict.stopped:
        return _final(caller, f"{describe(verdict.stopped)}. No more requests are sent.")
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
