"""Trading a service account's key for access tokens.

google-auth only signs. Its own refresh blocks, retries, and may call other hosts.
"""

import asyncio
import json
import time
from urllib.parse import urlencode

from cachetools import LRUCache

from proxy.http import Headers, TransportError
from proxy.upstream.hosts import Hosts

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_ASSERTION_SECONDS = 3600
_RENEW_EARLY_SECONDS = 300
_TIMEOUT_SECONDS = 30


class GoogleTokens:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._tokens: LRUCache[str, tuple[str, float]] = LRUCache(16)
        self._exchanges: dict[str, asyncio.Task[str]] = {}

    async def get(self, account: str) -> str:
        """`account` is the text of a key file. Parallel requests share one exchange."""
        token, renew_at = self._tokens.get(account, ("", 0.0))
        if time.time() < renew_at:
            return token
        if account not in self._exchanges:
            self._exchanges[account] = task = asyncio.create_task(self._exchange(account))
            task.add_done_callback(lambda _: self._exchanges.pop(account))
        return await asyncio.shield(self._exchanges[account])

    def forget(self, account: str) -> None:
        self._tokens.pop(account, None)

    async def _exchange(self, account: str) -> str:
        url, assertion = await asyncio.to_thread(_assertion, account)
        form = urlencode({"grant_type": _GRANT, "assertion": assertion}).encode()
        headers = Headers({"content-type": "application/x-www-form-urlencoded"})
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reply = await self._hosts.post(url, "", headers, form)
                granted = json.loads(await reply.read())
            token, seconds = str(granted["access_token"]), float(granted["expires_in"])
        except TimeoutError:
            raise TransportError("the token endpoint did not answer") from None
        except (ValueError, KeyError, TypeError):
            problem = f"`service_account` was given no token (status {reply.status})"
            raise TransportError(problem) from None
        self._tokens[account] = token, time.time() + seconds - _RENEW_EARLY_SECONDS
        return token


def _assertion(account: str) -> tuple[str, str]:
    from google.auth import crypt, jwt  # An extra, and slow to import.

    try:
        key, now = json.loads(account), int(time.time())
        claims = {"iss": key["client_email"], "scope": _SCOPE, "aud": key["token_uri"]}
        claims |= {"iat": now, "exp": now + _ASSERTION_SECONDS}
        signer = crypt.RSASigner.from_service_account_info(key)  # type: ignore[no-untyped-call]
        return str(key["token_uri"]), jwt.encode(signer, claims).decode()  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, TypeError):
        raise TransportError("`service_account` is not a service account's JSON key") from None
