"""Serving requests with issued keys: naming the caller, and swapping in the provider's key."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from proxy.accounting.keepalive import KeepaliveTarget
from proxy.delivery import Delivered
from proxy.gateway.admission import Admission, Reservation
from proxy.http import Headers, Request, Response, Transport, WholeResponse, error_response
from proxy.prompt.clients import Caller
from proxy.server.access.keyring import Keyring
from proxy.server.access.settings import Access, AccessError
from proxy.storage.keys import Key
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class _Revoked(Reservation):
    """A revoked key's reservation, which allows no keep-alive. Its request is refused later."""

    async def admit_keepalive(self, target: KeepaliveTarget) -> bool:
        return False


class KeyAdmission(Admission):
    """Gives each caller its key's name, team and rules, and then applies `limits`."""

    def __init__(
        self,
        keyring: Keyring,
        rules_of: Callable[[Key], Callable[[], RuleSet] | None],
        limits: Admission,
    ) -> None:
        self._keyring = keyring
        self._rules_of = rules_of
        self._limits = limits

    def key_of(self, headers: Headers) -> Key:
        secret = headers.get("x-api-key") or headers.get("authorization", "").rpartition(" ")[2]
        if key := self._keyring.get(secret):
            return key
        raise LookupError("a request without a key has passed the auth middleware")

    def identify(self, caller: Caller) -> Caller:
        key = self.key_of(caller.headers)
        return replace(caller, key=key.name, team=key.team, own_rules=self._rules_of(key))

    def reservation(self, caller: Caller) -> Reservation:
        is_live = self.key_of(caller.headers).revoked_at is None
        return self._limits.reservation(caller) if is_live else _Revoked()


class ProviderKeySwap:
    """The last `Transport` before upstream, and the only one that has the provider's key."""

    def __init__(self, upstream: Transport, keys: KeyAdmission, access: Access) -> None:
        self._upstream = upstream
        self._keys = keys
        self._access = access
        self._secret = access.read_provider_key()

    async def send(self, request: Request) -> Response:
        key, secret = self._keys.key_of(request.headers), self._secret
        if key.revoked_at is not None:  # While the request waited for a budget or an approval.
            problem = f"the key {key.name} has been revoked"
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
