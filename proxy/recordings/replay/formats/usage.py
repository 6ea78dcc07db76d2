"""Recorded `usage`, and what it shows of the client's own caching."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from proxy.ledger.record import Usage

ClientCache = Literal["none", "5m", "1h"]
Tokens = Annotated[int, Meta(ge=0, le=10_000_000)]
Seconds = Annotated[float, Meta(ge=0, le=10**10)]


class _Writes(Struct, omit_defaults=True):
    ephemeral_1h_input_tokens: Tokens | None = None


class _Output(Struct, omit_defaults=True):
    thinking_tokens: Tokens | None = None


class _ServerTools(Struct, omit_defaults=True):
    web_search_requests: Tokens | None = None


class RecordedUsage(Struct, omit_defaults=True):
    """Anthropic's counts, or OpenAI's two."""

    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Writes | None = None
    output_tokens: Tokens | None = None
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    output_tokens_details: _Output | None = None
    server_tool_use: _ServerTools | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[RecordedUsage] | None" = None
    type: str | None = None
    model: str | None = None
    """With `type`, on an iteration."""

    @property
    def thinking_tokens(self) -> int:
        return (self.output_tokens_details or _Output()).thinking_tokens or 0

    @property
    def own(self) -> "RecordedUsage":
        """The iteration in which the model answered the prompt as it was sent."""
        return next((each for each in self.iterations or () if each.type == "message"), self)

    @property
    def other_iterations(self) -> "list[RecordedUsage]":
        """Advisors, server-side compaction, fallbacks and later rounds of server tools."""
        return [] if self.own is self else [e for e in self.iterations or () if e is not self.own]


def own_usage(recorded: RecordedUsage | None) -> Usage | None:
    return usage_of(recorded.own) if recorded else None


def epoch_seconds(when: datetime | None) -> float | None:
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp() if when else None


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
            lifetime = "1h" if usage.cache_write_1h > usage.cache_write_5m else "5m"
        elif usage and usage.cache_read and lifetime == "none":
            lifetime = "5m"
        lifetimes.append(lifetime)
    return lifetimes
