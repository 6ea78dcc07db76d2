"""Warnings for upstreams that are unlikely to serve what the rules send them."""

from collections.abc import Iterator

from routing_rules.catalogue import Catalogue
from routing_rules.errors import Finding, quote
from routing_rules.providers import (
    BEDROCK,
    VERTEX,
    Provider,
    claude_model_in,
    claude_version_in,
)
from routing_rules.schema import Rules

_VERTEX_MULTI_REGIONS = ("global", "us", "eu")
_GLOBAL_OR_US_ONLY = ("claude-opus-5-6", "claude-sonnet-5-6")
_ONE_RATE_LIMIT = {"claude-opus-5-6", "claude-opus-5-5"}


def unserved_models(rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
    """A warning for each provider whose region or profile lacks a model that is sent there."""
    sent = [each for model_id in catalogue.ids for each in catalogue.upstreams.of(model_id)]
    for name, provider in rules.providers.items():
        models = [each.model for each in sent if each.provider == name]
        lacking = [model for model in models if _lacks(provider, model)]
        if lacking and provider.type == VERTEX:
            problem = (
                f"Vertex has no model after 4.6, such as {quote(lacking[0])},"
                f" in the region {quote(provider.region or '')}"
            )
            fix = "use global, us or eu, or send only older models there"
            yield ("providers", name, "region"), problem, fix
        elif lacking:
            problem = f"Bedrock lists no {quote(provider.profile)} profile for {quote(lacking[0])}"
            fix = "use global or us, or send that model elsewhere; if it has one now, name it"
            yield ("providers", name, "profile"), problem, f"{fix} under `model_ids`"


def _lacks(provider: Provider, model: str) -> bool:
    if provider.type == VERTEX:
        is_recent = (claude_version_in(model) or ()) > (4, 6)
        return is_recent and provider.region not in _VERTEX_MULTI_REGIONS
    takes_profile = provider.type == BEDROCK and model not in provider.model_ids
    return (
        takes_profile and model in _GLOBAL_OR_US_ONLY and provider.profile not in ("global", "us")
    )


def futile_fallbacks(rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
    """A warning for each fallback that shares a rate limit with the model that it stands in for."""
    for glob, entries in rules.upstreams.items():
        for at, entry in enumerate(entries):
            provider, _, model = entry.partition("/")
            if (fallback := claude_model_in(model)) not in _ONE_RATE_LIMIT:
                continue
            (other,) = _ONE_RATE_LIMIT - {fallback}
            tried = [f"{each.provider}/{each.model}" for each in catalogue.upstreams.of(other)]
            if entry in tried and f"{provider}/{other}" in tried[: tried.index(entry)]:
                problem = f"{quote(fallback or '')} shares its rate limit with {quote(other)}"
                fix = "fall back to another provider, or to Sonnet"
                yield ("upstreams", glob, at), problem, fix
