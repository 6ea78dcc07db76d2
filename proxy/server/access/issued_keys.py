"""Serving requests with issued keys.

That is naming the caller, swapping in the provider's key, and keeping each key to its own
conversations, although upstream sees one account.
"""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from proxy.accounting.keepalive import KeepaliveTarget
from proxy.delivery import Delivered
from proxy.gateway.admission import Admission, Reservation, thread_not_found
from proxy.gateway.gateway import ADVICE, COUNT_TOKENS, MESSAGES
from proxy.http import Headers, Request, Response, Transport, WholeResponse, error_response
from proxy.offload import offload_if
from proxy.prompt.clients import Caller
from proxy.prompt.irregular_json import MAX_VALUES, has_too_many_values
from proxy.reporting.metrics.limits import Denial
from proxy.server.access.keyring import Keyring
from proxy.server.access.settings import Access, AccessError
from proxy.storage.keys import Key
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0

_INLINE_BYTES = 256 * 1024
# No escapes, dot segments or empty segments, which upstream might read as another path.
_PLAIN_PATH = re.compile(r"/v1/(?:messages/(batches)|([a-z_]+))(?:/[\w-][\w.:@-]*)*", re.ASCII)
# A name can also be spelled with escapes, and those for `_` and a to z begin like this.
_REFERENCE_HINTS = (b'"file_id"', b'"container"', b'"thread"', b"\\u005", b"\\u006", b"\\u007")
# The client's own JSON, in which the provider looks nothing up.
_FREE_FORM = frozenset({"input", "input_schema", "input_examples", "schema"})
# These list the files that a tool made, and fetch none of them.
_LISTINGS = ("code_execution_output", "bash_code_execution_output")


class _Refused(Reservation):
    """A revoked or expired key's reservation: no keep-alive. Its request is refused later."""

    async def admit_keepalive(self, target: KeepaliveTarget) -> bool:
        return False


@dataclass(eq=False)
class KeyAdmission(Admission):
    """Gives each caller its key's name, team and rules, and then applies `limits`."""

    keyring: Keyring
    rules_of: Callable[[Key], Callable[[], RuleSet] | None]
    limits: Admission

    def key_of(self, headers: Headers) -> Key:
        secret = headers.get("x-api-key") or headers.get("authorization", "").rpartition(" ")[2]
        if key := self.keyring.get(secret):
            return key
        raise LookupError("a request without a key has passed the auth middleware")

    def refusal(self, headers: Headers) -> str:
        return self.keyring.refusal(self.key_of(headers))

    def identify(self, caller: Caller) -> Caller:
        key = self.key_of(caller.headers)
        return replace(caller, key=key.name, team=key.team, own_rules=self.rules_of(key))

    def reservation(self, caller: Caller) -> Reservation:
        return _Refused() if self.refusal(caller.headers) else self.limits.reservation(caller)


class ProviderKeySwap:
    """The last `Transport` before upstream, and the only one that has the provider's key."""

    def __init__(self, upstream: Transport, keys: KeyAdmission, access: Access) -> None:
        self._upstream = upstream
        self._keys = keys
        self._access = access
        self._secret = access.read_provider_key()

    async def send(self, request: Request) -> Response:
        secret = self._secret
        # The key may have ended while the request waited for a budget or an approval.
        if problem := self._keys.refusal(request.headers):
            return error_response(401, "authentication_error", problem)
        headers = request.headers.copy()
        headers.popall("authorization", None)
        headers.popall("x-api-key", None)
        if secret:
            headers["x-api-key"] = secret
        response = await self._upstream.send(replace(request, headers=headers))
        return await _without(secret, response) if secret and response.status >= 400 else response

    async def watch(self) -> None:
        """Takes up a new key from the file, so that rotating it needs no restart."""
        is_readable = True
        while self._access.provider_key and self._access.provider_key.file:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                self._secret = await asyncio.to_thread(self._access.read_provider_key)
                is_readable = True
            except AccessError as error:
                if is_readable:
                    log.error("keeping the provider key in use: %s", error)
                is_readable = False


async def _without(secret: str, error: Response) -> Response:
    """An error reply without the secret, as some servers quote a key that they refuse."""
    body = (await error.read()).replace(secret.encode(), b"[the provider key]")
    cleaned = WholeResponse(error.status, error.headers, body)
    return Delivered(cleaned, error.delivery) if isinstance(error, Delivered) else cleaned


@dataclass(eq=False)
class Confinement:
    """A `Transport` that refuses an issued key's use of other keys' threads and resources."""

    inner: Transport
    keys: KeyAdmission
    has_thread: Callable[[Request, str], Awaitable[bool]]
    on_denied: Callable[[Denial], None]

    async def send(self, request: Request) -> Response:
        if refusal := await self._refusal(request):
            self.on_denied("resource")
            refusal.headers["x-should-retry"] = "false"
            return refusal
        return await self.inner.send(request)

    async def _refusal(self, request: Request) -> Response | None:
        allowed, body = set(self.keys.key_of(request.headers).allowed.split()), request.body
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
            if not await self.has_thread(request, reply):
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


@dataclass(slots=True)
class References:
    """What a request points to in the provider's account, which all issued keys share."""

    resources: set[str] = field(default_factory=set)
    replies: set[str] = field(default_factory=set)
    """The replies from which it would continue a server-held thread."""


class _Members(list[tuple[str, Any]]):
    """An object with its repeated keys, since the provider might go by either."""


def might_refer(body: bytes) -> bool:
    is_utf16_or_32 = b"\0" in body[:8]
    return is_utf16_or_32 or any(sign in body for sign in _REFERENCE_HINTS)


def references_in(body: bytes) -> References:
    """Finds a body's references. Raises `ValueError` if it cannot be checked."""
    if has_too_many_values(body):
        raise ValueError(f"it has more than {MAX_VALUES:,} values")
    try:
        document = json.loads(body, object_pairs_hook=_Members, parse_int=float)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    found = References()
    for name, value in document if isinstance(document, _Members) else ():
        if name == "thread" and isinstance(value, _Members):
            found.replies |= {str(v) for key, v in value if key == "previous_message_id" and v}
        if name == "container" and value:
            found.resources.add("containers")
    if _names_a_file(document):
        found.resources.add("files")
    return found


def _names_a_file(document: Any) -> bool:
    unvisited = [document]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, _Members):
            if any(name == "file_id" and member for name, member in value):
                types = [member for name, member in value if name == "type"]
                if not types or any(kind not in _LISTINGS for kind in types):
                    return True
            unvisited += [member for name, member in value if name not in _FREE_FORM]
        elif isinstance(value, list):
            unvisited += value
    return False
