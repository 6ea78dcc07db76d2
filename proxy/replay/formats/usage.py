"""Recorded `usage`, and what it shows of the client's own caching."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from proxy.ledger.record import Usage
from proxy.replay.recording import ClientCache

Tokens = Annotated[int, Meta(ge=0, le=10_000_000)]
Seconds = Annotated[float, Meta(ge=0, le=10**10)]


class _Writes(Struct):
    ephemeral_1h_input_tokens: Tokens | None = None


class RecordedUsage(Struct):
    """Anthropic's counts, or OpenAI's two."""

    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Writes | None = None
    output_tokens: Tokens | None = None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None


def usage_of(recorded: RecordedUsage | None) -> Usage | None:
    if recorded is None:
        return None
    for_an_hour = (recorded.cache_creation or _Writes()).ephemeral_1h_input_tokens or 0
    return Usage(
        input=recorded.input_tokens or recorded.prompt_tokens or 0,
        cache_read=recorded.cache_read_input_tokens or 0,
        cache_write_5m=max((recorded.cache_creation_input_tokens or 0) - for_an_hour, 0),
        cache_write_1h=for_an_hour,
        output=recorded.output_tokens or recorded.completion_tokens or 0,
    )


def client_caching(usages: Sequence[Usage | None], unknown: ClientCache) -> list[ClientCache]:
    """For each request, the lifetime of the client's latest write."""
    lifetimes = []
    lifetime = unknown
    for usage in usages:
        if usage and usage.cache_write:
            lifetime = "1h" if usage.cache_write_1h else "5m"
        elif usage and usage.cache_read and lifetime == "none":
            lifetime = "5m"
        lifetimes.append(lifetime)
    return lifetimes
