"""Resting a lever that upstream refuses, or that loses money."""

from msgspec import Struct

from proxy.ledger.record import Lever

REFUSAL_COOLDOWN_SECONDS = 15 * 60
LOSS_COOLDOWN_SECONDS = 60 * 60
MIN_REQUESTS = 50

_FADE = 0.998
"""Per request, so that an old gain cannot hide a new loss for ever."""


class Tally(Struct, array_like=True):
    usd: float = 0.0
    requests: float = 0.0


class CircuitBreaker(Struct):
    """One tenant's. Models are catalogue IDs, so the maps stay small."""

    tallies: dict[str, Tally] = {}
    resting_until: dict[str, float] = {}

    def is_cooling_down(self, lever: Lever, model: str, now: float) -> bool:
        return self.resting_until.get(f"{lever} {model}", 0.0) > now

    def is_refused(self, model: str, now: float) -> bool:
        """Whether routing *to* this model rests."""
        return self.resting_until.get(f"target {model}", 0.0) > now

    def refused(self, lever: Lever, model: str, now: float) -> None:
        subject = "target" if lever == "routing" else lever
        self.resting_until[f"{subject} {model}"] = now + REFUSAL_COOLDOWN_SECONDS

    def measured(self, lever: Lever, model: str, usd: float, weight: float, now: float) -> bool:
        """Count one call's saving. True if that puts the lever to rest."""
        if self.is_cooling_down(lever, model, now):
            return False
        key = f"{lever} {model}"
        tally = self.tallies.setdefault(key, Tally())
        tally.usd = tally.usd * _FADE**weight + usd
        tally.requests += weight
        if tally.requests < MIN_REQUESTS or tally.usd >= 0:
            return False
        del self.tallies[key]
        self.resting_until[key] = now + LOSS_COOLDOWN_SECONDS
        return True
