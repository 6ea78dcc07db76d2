"""Cooldowns for levers that upstream refuses, or that lose money."""

from msgspec import Struct, field

REFUSAL_COOLDOWN_SECONDS = 15 * 60
LOSS_COOLDOWN_SECONDS = 60 * 60
MIN_REQUESTS = 50

_DECAY = 0.998
"""Per request, so that an old gain cannot hide a new loss for ever."""


class RunningSaving(Struct, array_like=True):
    usd: float = 0.0
    requests: float = 0.0


class CircuitBreaker(Struct):
    """One tenant's cooldowns, by lever and model. Models are catalogue IDs, so there are few."""

    tallies: dict[str, RunningSaving] = {}
    cooldown_until: dict[str, float] = field(default={}, name="resting_until")

    def is_cooling_down(self, lever: str, model: str, now: float) -> bool:
        return bool(self.cooldown_until) and self.cooldown_until.get(f"{lever} {model}", 0.0) > now

    def is_refused(self, model: str, now: float) -> bool:
        """Whether routing *to* this model is in a cooldown."""
        return self.is_cooling_down("target", model, now)

    def note_refusal(self, lever: str | None, model: str, now: float) -> None:
        """Without a lever, it is the model itself that was refused."""
        self.cooldown_until[f"{lever or 'target'} {model}"] = now + REFUSAL_COOLDOWN_SECONDS

    def note_saving(self, lever: str, model: str, usd: float, weight: float, now: float) -> bool:
        """Counts one call's saving. True if that starts a cooldown."""
        if self.is_cooling_down(lever, model, now):
            return False
        key = f"{lever} {model}"
        tally = self.tallies.setdefault(key, RunningSaving())
        tally.usd = tally.usd * _DECAY**weight + usd
        tally.requests += weight
        if tally.requests < MIN_REQUESTS or tally.usd >= 0:
            return False
        del self.tallies[key]
        self.cooldown_until[key] = now + LOSS_COOLDOWN_SECONDS
        return True
