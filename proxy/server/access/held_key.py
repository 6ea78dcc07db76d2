"""The last step before upstream, where an issued key is swapped for the provider's."""

import asyncio
import logging
from dataclasses import replace

from proxy.delivery import Delivered
from proxy.http import Request, Response, Transport, WholeResponse, error_response
from proxy.server.access.holders import Holders
from proxy.server.access.settings import Access, AccessError

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class HeldKey:
    """A `Transport`. Nothing before it, such as a capture or a keep-alive, has the provider key."""

    def __init__(self, upstream: Transport, holders: Holders, access: Access) -> None:
        self._upstream = upstream
        self._holders = holders
        self._access = access
        self._secret = access.read_provider_key()

    async def send(self, request: Request) -> Response:
        key, secret = self._holders.key_of(request.headers), self._secret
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
    """Some servers quote a key that they refuse."""
    body = (await error.read()).replace(secret.encode(), b"[the provider key]")
    cleaned = WholeResponse(error.status, error.headers, body)
    return Delivered(cleaned, error.delivery) if isinstance(error, Delivered) else cleaned
