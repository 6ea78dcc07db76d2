"""Which upstream served a request and which failed, for the ledger."""

from typing import NamedTuple

from proxy.http import Response, TransportError
from routing_rules.catalogue import Model
from routing_rules.upstreams import Upstream

SKIP_HEADER = "x-tokenthrift-skip"
"""Providers that have already failed this request. Only the gateway's own retries carry it."""

_RELAY_FAILURES = (502, 504, 520, 524)


class UpstreamFailure(NamedTuple):
    upstream: Upstream
    reason: str
    may_have_billed: bool = False


class Delivery(NamedTuple):
    upstream: Upstream
    model: Model | None
    """With that upstream's prices, or None if it has none."""
    is_fallback: bool
    failures: tuple[UpstreamFailure, ...]
    """The other upstreams that were tried."""


def hides_a_reply(status: int, body: bytes) -> bool:
    """Whether an error says that a reply was lost or late, and so may have been billed."""
    return status in _RELAY_FAILURES or (status >= 500 and b'"timeout_error"' in body)


class Delivered(Response):
    """A reply, with the upstream that gave it."""

    def __init__(self, reply: Response, delivery: Delivery, already_read: bytes = b"") -> None:
        super().__init__(reply.status, reply.headers)
        self.delivery = delivery
        self._reply = reply
        self._unread = already_read

    async def read_chunk(self) -> bytes:
        chunk, self._unread = self._unread, b""
        return chunk or await self._reply.read_chunk()

    async def aclose(self) -> None:
        await self._reply.aclose()


class UndeliveredError(TransportError):
    """No upstream answered."""

    def __init__(self, problem: str, delivery: Delivery, may_have_billed: bool = True) -> None:
        super().__init__(problem)
        self.delivery = delivery
        self.may_have_billed = may_have_billed
