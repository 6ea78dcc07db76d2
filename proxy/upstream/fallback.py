"""Trying a model's upstreams in order, until one begins a reply."""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from proxy import sse
from proxy.delivery import Delivered, Delivery, UndeliveredError, UpstreamFailure
from proxy.http import Response, TransportError, WholeResponse
from routing_rules.catalogue import Catalogue
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.upstreams import Upstream

log = logging.getLogger(__name__)

_BUSY = (408, 429)
_NO_ACCESS = (401, 402, 403, 404)
_OUTAGE = re.compile(rb'"type": ?"((?:overloaded|rate_limit|api|timeout)_error)"')
_LONGEST_OPENING = 2**16


class _UpstreamResult(NamedTuple):
    upstream: Upstream
    reply: Response | None
    """None if it never answered. One that failed is whole, and needs no closing."""
    failure: str = ""
    already_read: bytes = b""


async def first_to_answer(
    upstreams: Sequence[Upstream],
    usual: Upstream,
    send: Callable[[Upstream], Awaitable[Response]],
    catalogue: Catalogue,
) -> Delivered:
    """Tries each upstream once. If all fail, returns the first failure that was a reply."""
    attempts: list[_UpstreamResult] = []
    for upstream in upstreams:
        attempt = await _attempt(upstream, send, upstream == usual, len(upstreams) > 1)
        attempts.append(attempt)
        if not attempt.failure:
            break
        log.warning("upstream %a failed: %s", upstream.id[:200], attempt.failure)
    else:
        attempt = next((each for each in attempts if each.reply), attempts[0])
    failures = tuple(UpstreamFailure(a.upstream, a.failure) for a in attempts if a is not attempt)
    model = catalogue.at(attempt.upstream)
    delivery = Delivery(attempt.upstream, model, attempt.upstream != usual, failures)
    if attempt.reply is None:
        problem = "; ".join(f"{each.upstream.provider}: {each.failure}" for each in attempts)
        raise UndeliveredError(problem, delivery)
    return Delivered(attempt.reply, delivery, attempt.already_read)


async def _attempt(
    upstream: Upstream,
    send: Callable[[Upstream], Awaitable[Response]],
    is_usual: bool,
    has_others: bool,
) -> _UpstreamResult:
    try:
        reply = await send(upstream)
        if not has_others:
            return _UpstreamResult(upstream, reply)
        # A client whose own key is refused must not be served on the gateway's.
        judges_client = is_usual and upstream.provider == DEFAULT_PROVIDER
        status = reply.status
        if status >= 500 or status in _BUSY or (status in _NO_ACCESS and not judges_client):
            whole = WholeResponse(status, reply.headers, await reply.read())
            return _UpstreamResult(upstream, whole, f"status {status}")
        if status == 200 and reply.is_event_stream:
            return await _first_event(upstream, reply)
        return _UpstreamResult(upstream, reply)
    except TransportError as error:
        return _UpstreamResult(upstream, None, str(error))


async def _first_event(upstream: Upstream, reply: Response) -> _UpstreamResult:
    """Reads a stream's first event, which can report an outage before the client sees a byte."""
    opening, buffer, event = b"", sse.EventBuffer(), None
    try:
        while event is None and len(opening) < _LONGEST_OPENING:
            if not (chunk := await reply.read_chunk()):
                raise TransportError("its stream ended before the first event")
            opening += chunk
            events = sse.parse(buffer.feed(chunk))
            event = next((each for each in events if each.name not in (b"", b"ping")), None)
    except BaseException:
        await reply.aclose()
        raise
    if event and event.name == b"error" and (outage := _OUTAGE.search(event.data)):
        await reply.aclose()
        whole = WholeResponse(200, reply.headers, opening)
        return _UpstreamResult(upstream, whole, f"its stream opened with {outage[1].decode()}")
    return _UpstreamResult(upstream, reply, already_read=opening)
