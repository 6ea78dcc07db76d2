"""Which providers serve a model, in what order, and on what terms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import astuple, replace

from routing_rules.models import Model, Prices
from routing_rules.patterns import Pattern
from routing_rules.providers import ANTHROPIC, BEDROCK, DEFAULT_PROVIDER, Provider

NO_EFFORT_MESSAGES_ON_BEDROCK = "claude-haiku-5-5"
"""InvokeModel does not list the feature for this model."""

# What only Anthropic's own servers can do, and so does not survive translation.
_TRANSLATED: dict[str, Any] = {
    "tool_types": (),
    "computer_tools": (),
    "reads_thinking": (),
    "checks_thinking_prefix": False,
    "per_message_effort": False,
    "compaction": False,
    "cache_markers": False,
}
_FIRST_PARTY_ONLY: dict[str, Any] = {"fast": False, "inference_geo": False, "fallbacks": False}


class Upstream(NamedTuple):
    """One place to send a request."""

    provider: str
    model: str
    """Without the provider's name."""

    @property
    def id(self) -> str:
        return self.model if self.provider == DEFAULT_PROVIDER else f"{self.provider}/{self.model}"


class Upstreams:
    def __init__(
        self, providers: Mapping[str, Provider], table: Mapping[str, Sequence[str]]
    ) -> None:
        self.providers = providers
        self._rows = [
            (self.split(glob).provider, Pattern.from_globs([glob]), entries)
            for glob, entries in table.items()
        ]

    def split(self, model_id: str) -> Upstream:
        provider, slash, model = model_id.partition("/")
        if slash and provider in self.providers:
            return Upstream(provider, model)
        return Upstream(DEFAULT_PROVIDER, model_id)

    def of(self, model_id: str, alias: str = "") -> list[Upstream]:
        """A model's usual upstream, then its fallbacks. A dated ID follows its `alias`."""
        return self.listed(model_id, alias) or [self.split(model_id)]

    def listed(self, model_id: str, alias: str = "") -> list[Upstream]:
        """The first matching glob's upstreams. A provider's models match only its globs."""
        own = self.split(model_id)
        for provider, glob, entries in self._rows:
            if provider == own.provider and glob.matches(alias or model_id):
                named = (entry.partition("/") for entry in entries)
                return list(dict.fromkeys(Upstream(p, model or own.model) for p, _, model in named))
        return []


def with_provider_terms(
    upstream: Upstream, provider: Provider, model: Model, own_prices: bool
) -> Model:
    """The model with that provider's prices and cache rules."""
    native, cache = provider.speaks_messages(upstream.model), provider.cache
    if provider.type != ANTHROPIC:
        model = replace(model, **_FIRST_PARTY_ONLY, **({} if native else _TRANSLATED))
    if provider.type == BEDROCK and NO_EFFORT_MESSAGES_ON_BEDROCK in upstream.model:
        model = replace(model, per_message_effort=False)
    # Nothing confirms that a cloud takes `max_tokens: 0`.
    keepalive = provider.type == ANTHROPIC if cache.keepalive is None else cache.keepalive
    factor = 1.0 if own_prices or not native else provider.multiplier_for(upstream.model)

    def scaled(prices: Prices) -> Prices:
        return Prices(*(price * factor for price in astuple(prices)))

    return replace(
        model,
        provider=upstream.provider,
        prices=scaled(model.prices),
        long_context=tuple((above, scaled(prices)) for above, prices in model.long_context),
        cache_markers=model.cache_markers and cache.markers is not False,
        one_hour_ttl=model.one_hour_ttl and cache.one_hour is not False,
        keepalive=model.keepalive and keepalive,
    )
