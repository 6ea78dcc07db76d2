"""The loss limit: how many dollars each lever may still put at risk on a tenant's traffic.

A lever may lose an allowance and a share of the baseline, and what it has saved extends that.
A bet counts from the moment that it is placed. docs/gateway.md states the bound.
"""

from collections.abc import Iterable, Mapping
from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

TrafficKind = Literal["interactive sessions", "agents with tools", "requests without tools"]

BASELINE_SHARE = 0.015
MAX_ALLOWANCE_USD = 5.0
ALLOWED_CONVERSATIONS = 2
"""An allowance in conversations, unlike a fixed one, is a small part of any long run."""
JOINT_ALLOWANCES = 1.2
"""For all levers together. Above 1, so that one which has used its own leaves the others room."""

_EARLY_CONVERSATIONS = 10
_EARLY_ALLOWANCE_USD, _MIN_ALLOWANCE_USD = 0.05, 0.0001
_MOST_HALVINGS = 2
"""The share never reaches nothing, so a lever starts again when the traffic changes."""
_PERIOD_SECONDS = 120
_REPORT_EVERY_SECONDS = 3600


class Bet(Struct, frozen=True, array_like=True):
    """Dollars that a lever may yet lose. They count as lost until it is withdrawn or lapses."""

    traffic: str
    lever: str
    usd: float
    lapses: float


class Balance(Struct, omit_defaults=True):
    """One lever's results on one kind of traffic."""

    saved_usd: float = 0.0
    forfeited_usd: float = 0.0
    """The part of its share of the baseline that it did not get, because it had lost before."""
    open_bets: dict[int, float] = {}
    """By the period in which they lapse, so that the size does not follow their number."""
    reported_at: float = 0.0

    def open_usd(self, now: float) -> float:
        # Copied, since a large request is planned in another thread.
        bets = self.open_bets.copy().items()
        return max(sum(usd for period, usd in bets if period * _PERIOD_SECONDS > now), 0.0)


class Traffic(Struct, omit_defaults=True):
    """The totals for one kind of traffic to one requested model."""

    baseline_usd: float = 0.0
    conversations: int = 0
    levers: dict[str, Balance] = {}

    def allowance(self, prompt_usd: float = 0.0) -> float:
        """Until the average says something, the cost of caching the prompt at hand stands in."""
        usual = ALLOWED_CONVERSATIONS * self.baseline_usd / max(self.conversations, 1)
        early = prompt_usd * min(_EARLY_CONVERSATIONS / max(self.conversations, 1), 1)
        is_early = self.conversations < _EARLY_CONVERSATIONS
        least = _EARLY_ALLOWANCE_USD if is_early else _MIN_ALLOWANCE_USD
        return min(max(usual, early, least), MAX_ALLOWANCE_USD)


class Position(NamedTuple):
    """Where one lever, or all of them together, stand against the limit."""

    allowed_usd: float
    lost_usd: float
    """Negative for a saving."""
    open_usd: float
    is_joint: bool = False
    is_overdrawn: bool = False
    """The lever has lost money of its own, and a limit has been passed even without open bets."""

    @property
    def room_usd(self) -> float:
        return self.allowed_usd - self.lost_usd - self.open_usd

    def why_not(self, stake_usd: float, traffic: str) -> str:
        who = "all levers together have" if self.is_joint else f"on {traffic}, the lever has"
        result = f"{'lost' if self.lost_usd >= 0 else 'saved'} ${abs(self.lost_usd):.4f}"
        risk = f"it would risk ${stake_usd:.4f}" if stake_usd > 0 else "it is past its limit"
        return (
            f"{risk}; {who} {result}, with ${self.open_usd:.4f} in open bets, and may lose"
            f" ${self.allowed_usd:.4f}"
        )


class LossLimit(Struct, omit_defaults=True):
    """One tenant's totals, by kind of traffic. Both kinds and models are few."""

    traffic: dict[str, Traffic] = {}

    def position(
        self,
        traffic: str,
        lever: str,
        now: float,
        *,
        prompt_usd: float = 0.0,
        credited_with: Iterable[str] = (),
        own: Bet | None = None,
    ) -> Position:
        """The tighter of the lever's own limit and the joint one.

        `own` is left out: a conversation is not stopped by its own way back.
        """
        totals = self.traffic.get(traffic) or Traffic()
        allowance, balance = totals.allowance(prompt_usd), totals.levers.get(lever) or Balance()
        is_open = own is not None and own.traffic == traffic and own.lapses > now
        left_out = own.usd if own and is_open else 0.0
        credits = (totals.levers[name].saved_usd for name in credited_with if name in totals.levers)
        alone = Position(
            allowance + BASELINE_SHARE * totals.baseline_usd - balance.forfeited_usd,
            -balance.saved_usd - sum(max(usd, 0.0) for usd in credits),
            max(balance.open_usd(now) - (left_out if own and own.lever == lever else 0.0), 0.0),
        )
        whole, saved, at_risk = Traffic(), 0.0, 0.0
        for each in list(self.traffic.values()):
            whole.baseline_usd += each.baseline_usd
            whole.conversations += each.conversations
            for balance in list(each.levers.values()):
                saved += balance.saved_usd
                at_risk += balance.open_usd(now) if balance.open_bets else 0.0
        allowance = max(JOINT_ALLOWANCES * whole.allowance(), whole.allowance(prompt_usd))
        allowed = allowance + BASELINE_SHARE * whole.baseline_usd
        joint = Position(allowed, -saved, max(at_risk - left_out, 0.0), is_joint=True)
        is_passed = any(each.lost_usd > each.allowed_usd for each in (alone, joint))
        tighter = joint if joint.room_usd < alone.room_usd else alone
        return tighter._replace(is_overdrawn=is_passed and alone.lost_usd > 0)

    @property
    def totals(self) -> tuple[float, float]:
        """What all levers have saved, and what they have bet."""
        balances = [b for each in self.traffic.values() for b in each.levers.values()]
        return sum(b.saved_usd for b in balances), sum(sum(b.open_bets.values()) for b in balances)

    def place(self, bet: Bet, now: float) -> None:
        self._add(bet, bet.usd, now)

    def withdraw(self, bet: Bet, now: float) -> None:
        """The total may go below zero, if another process has yet to store the bet."""
        self._add(bet, -bet.usd, now)

    def settle(
        self, traffic: str, savings: Mapping[str, float], baseline_usd: float, is_first: bool
    ) -> None:
        """Counts one call. Past its allowance, a lever's share shrinks with each loss."""
        totals = self.traffic.setdefault(traffic, Traffic())
        totals.baseline_usd += baseline_usd
        totals.conversations += is_first
        for lever, usd in savings.items():
            self._balance(traffic, lever).saved_usd += usd
        allowance = totals.allowance()
        for balance in totals.levers.values():
            if (beyond := -balance.saved_usd - allowance) > 0:
                halvings = min(2 * beyond / allowance, _MOST_HALVINGS)
                balance.forfeited_usd += BASELINE_SHARE * baseline_usd * (1 - 0.5**halvings)

    def note_stop(self, traffic: str, lever: str, now: float) -> bool:
        """True if the lever's being stopped is news, and is to be logged."""
        balance = self._balance(traffic, lever)
        if is_news := abs(now - balance.reported_at) >= _REPORT_EVERY_SECONDS:
            balance.reported_at = now
        return is_news

    def add_change(self, before: "LossLimit", after: "LossLimit") -> None:
        """Adds what another copy has counted between two of its states."""
        for name, new in after.traffic.items():
            old = before.traffic.get(name) or Traffic()
            totals = self.traffic.setdefault(name, Traffic())
            totals.baseline_usd += new.baseline_usd - old.baseline_usd
            totals.conversations += new.conversations - old.conversations
            for lever, now in new.levers.items():
                was, balance = old.levers.get(lever) or Balance(), self._balance(name, lever)
                balance.saved_usd += now.saved_usd - was.saved_usd
                balance.forfeited_usd += now.forfeited_usd - was.forfeited_usd
                balance.reported_at = max(balance.reported_at, now.reported_at)
                for period, usd in now.open_bets.items():
                    added = usd - was.open_bets.get(period, 0.0)
                    balance.open_bets[period] = balance.open_bets.get(period, 0.0) + added
                for lapsed in was.open_bets.keys() - now.open_bets.keys():
                    balance.open_bets.pop(lapsed, None)

    def _balance(self, traffic: str, lever: str) -> Balance:
        return self.traffic.setdefault(traffic, Traffic()).levers.setdefault(lever, Balance())

    def _add(self, bet: Bet, usd: float, now: float) -> None:
        balance, period = (
            self._balance(bet.traffic, bet.lever),
            ceil(bet.lapses / _PERIOD_SECONDS),
        )
        bets = balance.open_bets | {period: balance.open_bets.get(period, 0.0) + usd}
        balance.open_bets = {p: total for p, total in bets.items() if p * _PERIOD_SECONDS > now}
