"""Which limits a request falls under, the meter that each reads, and what trips a gate.

A pause's ID follows from its cause, so the same request, sent again to any node, finds the
approval that was given for it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, Self, TypeVar

from msgspec.structs import replace

from proxy.ledger.period import DAY
from proxy.prompt.clients import Caller
from proxy.prompt.prompt import Prompt
from proxy.prompt.turn import ROUNDS_EXAMINED, tool_called, trouble_in
from proxy.storage.meters import Meter, MeterIncrement
from proxy.storage.pauses import Pause
from routing_rules.budgets import Budget, BudgetPeriod, Gate, Limit, RateLimit, Scope
from routing_rules.errors import printable
from routing_rules.schema import Rules

MINUTE = 60
CONVERSATION_MEMORY = 90 * DAY

_KEPT_FOR: dict[BudgetPeriod, float] = {"day": 2 * DAY, "month": 32 * DAY, "total": 36_500 * DAY}
_L = TypeVar("_L", bound=Limit)

_LONGEST_TOOL_NAME = 128


class Limits(NamedTuple):
    budgets: dict[str, Budget]
    rates: dict[str, RateLimit]
    gates: dict[str, Gate]

    @classmethod
    def covering(cls, caller: Caller, rules: Rules) -> Self:
        """The limits on a caller. A key's own rules can add limits, but cannot lift one."""
        own = caller.own_rules().rules if caller.own_rules else rules

        def covering(limits: Mapping[str, _L]) -> dict[str, _L]:
            return {
                name: limit
                for name, limit in limits.items()
                if limit.covers(key=caller.key, team=caller.team, project=caller.project)
            }

        return cls(
            covering(own.budgets) | covering(rules.budgets),
            covering(own.rate_limits) | covering(rules.rate_limits),
            covering(own.gates) | covering(rules.gates),
        )


@dataclass(frozen=True, slots=True)
class Claim(Generic[_L]):
    """One limit that covers a request, and the meter that counts against it."""

    name: str
    limit: _L
    meter: Meter
    expires: float

    def charge(self, amount: float) -> MeterIncrement:
        return MeterIncrement(self.meter, amount, self.expires)


@dataclass(frozen=True, slots=True)
class LimitCheck:
    """One request's claims on every budget, rate limit and gate that covers it."""

    reservation: str
    now: float
    most_usd: float
    """What is reserved for it until its real cost is known."""
    budgets: tuple[Claim[Budget], ...]
    rates: tuple[Claim[RateLimit], ...] = ()
    gates: tuple[Claim[Gate], ...] = ()
    blank: Pause | None = None
    """A pause of this conversation, but for its ID, gate and reason."""
    tripped: tuple[Pause, ...] = ()
    """Those that the request's own content calls for."""
    is_exempt: bool = False
    """A subscription's, which no budget holds back. It is charged if it turns out to be billed."""

    @property
    def reserved(self) -> list[Meter]:
        return [claim.meter for claim in self.budgets if claim.limit.stop_usd is not None]

    @property
    def meters(self) -> list[Meter]:
        claims: list[Claim[Any]] = [*self.budgets, *self.rates, *self.gates]
        return [claim.meter for claim in claims]

    def charges(self, usd: float) -> list[MeterIncrement]:
        gates = [claim.charge(usd) for claim in self.gates if claim.limit.spend_usd]
        return [*(claim.charge(usd) for claim in self.budgets), *gates]


class Subjects:
    """Finds the meters that a request counts on: its key's, its team's, and so on."""

    def __init__(self, caller: Caller, conversation: str, now: float) -> None:
        self._now = now
        # A session outlasts a compaction and takes in its subagents, as a person would expect.
        self.conversation = (
            digest(caller.tenant, caller.session) if caller.session else conversation
        )
        self._names: dict[Scope, str] = {
            "key": caller.key or caller.tenant,
            "team": caller.team,
            "project": caller.project,
            "conversation": self.conversation,
            "gateway": "",
        }

    def budgets(self, limits: Limits) -> Iterator[Claim[Budget]]:
        for name, budget in limits.budgets.items():
            meter = budget_meter(name, budget, self._names[budget.per], self._now)
            kept = _KEPT_FOR[budget.period]
            kept = min(kept, CONVERSATION_MEMORY) if budget.per == "conversation" else kept
            yield Claim(name, budget, meter, self._now + kept)

    def rates(self, limits: Limits) -> Iterator[Claim[RateLimit]]:
        start = int(self._now // MINUTE) * MINUTE
        for name, rate in limits.rates.items():
            meter = Meter(f"rate {name} {rate.per}", start, self._names[rate.per])
            yield Claim(name, rate, meter, start + 2 * MINUTE)

    def gates(self, limits: Limits) -> Iterator[Claim[Gate]]:
        for name, gate in limits.gates.items():
            meter = Meter(f"gate {name}", 0, self.conversation)
            yield Claim(name, gate, meter, self._now + CONVERSATION_MEMORY)


def budget_meter(name: str, budget: Budget, subject: str, now: float) -> Meter:
    start = 0
    if budget.period != "total":
        day = datetime.fromtimestamp(now // DAY * DAY, UTC)
        start = int((day.replace(day=1) if budget.period == "month" else day).timestamp())
    return Meter(f"budget {name} {budget.per} {budget.period}", start, subject)


def digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def tripped_by(
    prompt: Prompt, tenant: str, gates: Mapping[str, Gate], blank: Pause
) -> Iterator[Pause]:
    results = _newest_results(prompt)
    if not results:
        return
    # Parallel calls are one step, and need one approval.
    step = sorted(prompt.blocks[number].tool_id for number in results)
    for name, gate in gates.items():
        reasons = []
        if pattern := gate.tool_pattern:
            called = {(tool_called(prompt, n) or "")[:_LONGEST_TOOL_NAME] for n in results}
            if matched := sorted(filter(pattern.matches, called - {""})):
                reasons.append(f"it ran {printable(', '.join(matched[:5]))}")
        failed = trouble_in(prompt).failed_rounds if gate.failed_rounds else 0
        if failed and (failed % gate.failed_rounds == 0 or failed == ROUNDS_EXAMINED):
            reasons.append(f"{failed} rounds of tool calls failed in a row")
        if reasons:
            pause_id = digest(tenant, name, *step)
            yield replace(blank, id=pause_id, gate=name, reason=" and ".join(reasons))


def tripped_by_spend(check: LimitCheck, used: Mapping[Meter, float]) -> Iterator[Pause]:
    for claim in check.gates:
        step, blank = claim.limit.spend_usd, check.blank
        if blank and step and (passed := used[claim.meter] // step * step):
            pause_id = digest(blank.subject, claim.name, repr(passed))
            yield replace(blank, id=pause_id, gate=claim.name, reason=f"it has spent ${passed:g}")


def needs_history(prompt: Prompt, gates: Iterable[Gate]) -> bool:
    """Whether a server-held thread hides something that a gate would look at."""
    if prompt.thread != "continue" or not (results := _newest_results(prompt)):
        return False
    all_failed = all(prompt.blocks[number].failed for number in results)
    return any(gate.after_tool or (gate.failed_rounds and all_failed) for gate in gates)


def _newest_results(prompt: Prompt) -> list[int]:
    numbers = range(prompt.starts[prompt.newest_turn], len(prompt.blocks))
    return [number for number in numbers if prompt.blocks[number].kind == "tool_result"]
