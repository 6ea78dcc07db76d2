"""Cooldowns for changes that upstream refuses, or that do not work as it documents."""

from typing import Literal

from msgspec import Struct, field

REFUSAL_COOLDOWN_SECONDS = 15 * 60
LOSS_COOLDOWN_SECONDS = 60 * 60

CacheFeature = Literal["keepalive", "one_hour_ttl"]

_GROWTH, _MOST_FAILURES = 4, 5
_FAILURES_WHILE_UNPROVEN = 2
"""One miss may be an eviction. That is less likely of a feature that has never worked here."""


class CircuitBreaker(Struct):
    """One tenant's cooldowns, by lever and model. Models are catalogue IDs, so there are few."""

    cooldown_until: dict[str, float] = field(default={}, name="resting_until")
    failures: dict[str, float] = {}
    """By cache feature and model: how often it has failed since it last worked."""

    def is_cooling_down(self, lever: str, model: str, now: float) -> bool:
        return bool(self.cooldown_until) and self.cooldown_until.get(f"{lever} {model}", 0.0) > now

    def has_cooled_down(self, lever: str, model: str) -> bool:
        """Whether it has ever had a cooldown."""
        return f"{lever} {model}" in self.cooldown_until

    def is_refused(self, model: str, now: float) -> bool:
        """Whether routing *to* this model is in a cooldown."""
        return self.is_cooling_down("target", model, now)

    def note_refusal(self, lever: str | None, model: str, now: float) -> None:
        """Without a lever, it is the model itself that was refused."""
        self.cooldown_until[f"{lever or 'target'} {model}"] = now + REFUSAL_COOLDOWN_SECONDS

    def note_loss(self, lever: str, model: str, now: float) -> None:
        """Long enough for the cache entries that misled the lever to expire."""
        self.cooldown_until[f"{lever} {model}"] = now + LOSS_COOLDOWN_SECONDS

    def note_success(self, feature: CacheFeature, model: str) -> None:
        self.failures[f"{feature} {model}"] = 0.0

    def note_failure(self, feature: CacheFeature, model: str, now: float, is_sure: bool) -> bool:
        """True if it starts a cooldown. Each is four times as long as the last."""
        if self.is_cooling_down(feature, model, now):
            return False
        key = f"{feature} {model}"
        failures = self.failures.get(key, _FAILURES_WHILE_UNPROVEN)
        failures = min(max(failures, _FAILURES_WHILE_UNPROVEN if is_sure else 0), _MOST_FAILURES)
        self.failures[key] = failures + 1.0
        self.cooldown_until[key] = now + LOSS_COOLDOWN_SECONDS * _GROWTH**failures
        return True
