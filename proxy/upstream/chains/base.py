"""What a cloud's credential chain offers, and how it reaches the network."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from proxy.http import Headers

LOOK_AGAIN_SECONDS = 60
"""How soon a chain is searched again when its credentials give no time of expiry."""


class Fetched(NamedTuple):
    status: int
    headers: Headers
    body: bytes


Fetch = Callable[[str, str, Mapping[str, str], bytes, float], Fetched]
"""A blocking call through the gateway's connections: method, URL, headers, body and seconds."""


class Chain(Protocol):
    def renew(self) -> dict[str, str]:
        """Credentials, under a provider's keys. It blocks, and raises only `NotSentError`."""

    def is_due(self) -> bool:
        """Whether the last credentials should be renewed."""

    def is_expired(self) -> bool:
        """Whether they are too near their end to be sent."""
