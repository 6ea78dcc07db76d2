"""The connections to providers, one pool for each base URL."""

from proxy.http import Headers, Request, Response
from proxy.limits import Timeouts
from proxy.upstream.relay import HttpUpstream


class Hosts:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._pools: dict[str, HttpUpstream] = {}

    async def post(self, base_url: str, path: str, headers: Headers, body: bytes) -> Response:
        if base_url not in self._pools:
            self._pools[base_url] = HttpUpstream(base_url, self._timeouts)
        return await self._pools[base_url].send(Request("POST", path, headers, body))

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
