"""Claude on Google Vertex AI, through rawPredict."""

import asyncio
import time
from urllib.parse import quote, urlencode

import orjson
from cachetools import LRUCache

from proxy.http import Headers, NotSentError, Response, TransportError
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.outgoing import FIRST_VERSION, OutgoingRequest, Target, json_headers
from proxy.upstream.relay import ConnectionPools

_CLOUD_VERSION = "vertex-2023-10-16"
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_ASSERTION_SECONDS = 3600
_RENEW_EARLY_SECONDS = 300
_TIMEOUT_SECONDS = 30


class Vertex:
    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools

    async def send(self, call: OutgoingRequest, target: Target) -> Response:
        provider, token = target.provider, target.credentials["access_token"]
        headers = json_headers(authorization=f"Bearer {token}")
        if betas := call.betas_for(provider):
            headers["anthropic-beta"] = ",".join(betas)
        version = _CLOUD_VERSION if call.version == FIRST_VERSION else call.version
        changes = {"anthropic_version": version, "model": target.model}
        dropped = provider.drop_fields if call.only_counts else ("model", *provider.drop_fields)
        body = call.body_with(changes, dropped)

        region = provider.region or ""
        host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
        model = "count-tokens" if call.only_counts else quote(target.model, safe="@")
        path = (
            f"/v1/projects/{provider.project}/locations/{region}/publishers/anthropic/models/"
            f"{model}:{'streamRawPredict' if call.is_streamed else 'rawPredict'}"
        )
        reply = await self._connections.post(provider.url or f"https://{host}", path, headers, body)
        return await in_anthropic_shape(reply, target.name, [token])


class GoogleTokens:
    """Trades service-account keys for tokens. google-auth's refresh blocks, so it only signs."""

    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools
        self._tokens: LRUCache[str, tuple[str, float]] = LRUCache(16)
        self._exchanges: dict[str, asyncio.Task[str]] = {}

    async def get(self, account: str) -> str:
        """An access token for the text of a key file. Parallel requests share one exchange."""
        token, renew_at = self._tokens.get(account, ("", 0.0))
        if time.time() < renew_at:
            return token
        if account not in self._exchanges:
            self._exchanges[account] = task = asyncio.create_task(self._exchange(account))
            task.add_done_callback(lambda _: self._exchanges.pop(account))
        return await asyncio.shield(self._exchanges[account])

    def forget(self, refused: str) -> None:
        for account in [key for key, (token, _) in self._tokens.items() if token == refused]:
            del self._tokens[account]

    async def _exchange(self, account: str) -> str:
        url, assertion = await asyncio.to_thread(_assertion, account)
        form = urlencode({"grant_type": _GRANT, "assertion": assertion}).encode()
        headers = Headers({"content-type": "application/x-www-form-urlencoded"})
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reply = await self._connections.post(url, "", headers, form)
                granted = orjson.loads(await reply.read())
            token, seconds = str(granted["access_token"]), float(granted["expires_in"])
        except TimeoutError:
            raise NotSentError("the token endpoint did not answer") from None
        except TransportError as error:
            raise NotSentError(str(error)) from None
        except (ValueError, KeyError, TypeError):
            problem = f"`service_account` was given no token (status {reply.status})"
            raise NotSentError(problem) from None
        self._tokens[account] = token, time.time() + seconds - _RENEW_EARLY_SECONDS
        return token


def _assertion(account: str) -> tuple[str, str]:
    from google.auth import crypt, jwt  # An extra, and slow to import.

    try:
        key, now = orjson.loads(account), int(time.time())
        claims = {"iss": key["client_email"], "scope": SCOPE, "aud": key["token_uri"]}
        claims |= {"iat": now, "exp": now + _ASSERTION_SECONDS}
        signer = crypt.RSASigner.from_service_account_info(key)  # type: ignore[no-untyped-call]
        return str(key["token_uri"]), jwt.encode(signer, claims).decode()  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, TypeError):
        raise NotSentError("`service_account` is not a service account's JSON key") from None
