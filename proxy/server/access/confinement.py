"""Keeping an issued key to its own conversations, although upstream sees one account."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from proxy.gateway.admission import thread_not_found
from proxy.gateway.gateway import ADVICE, COUNT_TOKENS, MESSAGES
from proxy.http import Request, Response, Transport, error_response
from proxy.offload import offload_if
from proxy.reporting.metrics.limits import Denial
from proxy.server.access.holders import Holders
from proxy.server.access.references import might_refer, references_in

_INLINE_BYTES = 256 * 1024
# No escapes, dot segments or empty segments, which upstream might read as another path.
_PLAIN_PATH = re.compile(r"/v1/(?:messages/(batches)|([a-z_]+))(?:/[\w-][\w.:@-]*)*", re.ASCII)


class Confinement:
    """A `Transport`. It sits behind the dialects, so it sees what would go upstream."""

    def __init__(
        self,
        inner: Transport,
        holders: Holders,
        has_thread: Callable[[Request, str], Awaitable[bool]],
        on_denied: Callable[[Denial], None],
    ) -> None:
        self._inner = inner
        self._holders = holders
        self._has_thread = has_thread
        self._on_denied = on_denied

    async def send(self, request: Request) -> Response:
        if refusal := await self._refusal(request):
            self._on_denied("resource")
            refusal.headers["x-should-retry"] = "false"
            return refusal
        return await self._inner.send(request)

    async def _refusal(self, request: Request) -> Response | None:
        allowed, body = set(self._holders.key_of(request.headers).allowed.split()), request.body
        is_message = request.method == "POST" and request.path in (MESSAGES, COUNT_TOKENS)
        if not (is_message and isinstance(body, bytes)):
            return _endpoint_refusal(request, allowed)
        if not await offload_if(len(body) > 16 * _INLINE_BYTES, partial(might_refer, body)):
            return None
        try:
            found = await offload_if(len(body) > _INLINE_BYTES, partial(references_in, body))
        except ValueError as error:
            return error_response(400, "invalid_request_error", f"unreadable body: {error}")
        if lacking := found.resources - allowed:
            return _not_allowed(min(lacking))
        for reply in found.replies:
            if not await self._has_thread(request, reply):
                return thread_not_found()
        return None


def _endpoint_refusal(request: Request, allowed: set[str]) -> Response | None:
    if request.path.startswith(ADVICE):
        return None  # The gateway answers it, by tenant.
    match = _PLAIN_PATH.fullmatch(request.path)
    resource = match and (match[1] or match[2])
    if not resource or resource == "messages":
        return error_response(403, "permission_error", "an issued key cannot use this endpoint")
    if resource in allowed or (resource == "models" and request.method == "GET"):
        return None
    return _not_allowed(resource[:64])


def _not_allowed(resource: str) -> Response:
    problem = (
        f"this key may not use `{resource}`, which the whole provider account shares."
        f" It needs a key made with --allow {resource}"
    )
    return error_response(403, "permission_error", problem)
