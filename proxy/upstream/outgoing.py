"""A Messages request on its way to a provider. Only its top level is read, and never re-encoded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proxy.http import Headers, Request
from proxy.prompt.spans import Span, UnreadableError, readable, value_at
from routing_rules.litellm_files import beta_names
from routing_rules.models import Model
from routing_rules.providers import Provider

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
FIRST_VERSION = "2023-06-01"


class OutgoingRequest:
    def __init__(self, request: Request, body: bytes) -> None:
        """Raises `UnreadableError` unless the body is a JSON object that names a model."""
        self.request = request
        self.body = body
        self._readable, self._fields = readable(body)
        model = self.setting("model")
        if not isinstance(model, str):
            raise UnreadableError("it names no model")
        self.model = model
        self.only_counts = request.path == COUNT_TOKENS
        self.is_streamed = not self.only_counts and self.setting("stream") is True
        self.version = request.headers.get("anthropic-version", FIRST_VERSION)

    def setting(self, name: str) -> Any:
        try:
            return value_at(self._readable, self._fields.get(name))
        except UnreadableError:
            return None

    @property
    def changes_effort(self) -> bool:
        """Whether any message may carry an effort. Inside a string, these quotes are escaped."""
        start, end = self._fields.get("messages", (0, 0))
        return self.body.find(b'"output_config"', start, end) >= 0

    def betas_for(self, provider: Provider) -> list[str]:
        """The request's betas, under the provider's names. Unknown ones pass through."""
        names = beta_names(provider.type)
        values = ",".join(self.request.headers.getall("anthropic-beta", ()))
        # The OAuth beta describes the client's credential, which stays behind.
        asked = [b for b in map(str.strip, values.split(",")) if b and not b.startswith("oauth-")]
        renamed = (names.get(beta, beta) for beta in asked if beta not in provider.drop_betas)
        return [beta for beta in dict.fromkeys(renamed) if beta]

    def body_with(self, changes: Mapping[str, Any], without: tuple[str, ...] = ()) -> bytes:
        """The body with these changes. Every other member keeps its place and its bytes."""
        view = memoryview(self.body)
        members: dict[str, Span | None] = {**dict.fromkeys(changes), **self._fields}
        pieces: list[bytes | memoryview] = []
        for name, span in members.items():
            if name not in without:
                kept = view[slice(*span)] if span and name not in changes else None
                value = kept or json.dumps(changes[name]).encode()
                pieces += (b"," if pieces else b"", json.dumps(name).encode(), b":", value)
        return b"".join([b"{", *pieces, b"}"])


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    """A model at a provider, and the gateway's own credentials for it."""

    name: str
    provider: Provider
    model: str
    """What the provider calls it."""
    credentials: Mapping[str, str]
    listed: Model | None = None
    """The catalogue's entry for it there."""


def json_headers(**more: str) -> Headers:
    """The base of a provider's headers, so that none of the client's can slip through."""
    return Headers({"content-type": "application/json", "user-agent": "tokenthrift", **more})
