"""A private proxy for one run, which forwards calls to the gateway and notes their ledger IDs.

That tells this run's calls from those of others on the same gateway, whatever the client is.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from aiohttp import web

from proxy.cli.launch.supervisor import Supervisor
from proxy.http import NotSentError, Request, Response, Transport, TransportError
from proxy.server.access.middleware import is_own_host
from proxy.server.dialects import error_for
from proxy.server.loopback import on_loopback
from proxy.server.relay import refuse, relay
from proxy.upstream.relay import HttpUpstream


class _CallIdRecorder:
    def __init__(
        self, gateway: Transport, gateway_url: str, call_ids: set[str], supervisor: Supervisor
    ) -> None:
        self._gateway = gateway
        self._gateway_url = gateway_url
        self._call_ids = call_ids
        self._supervisor = supervisor

    async def send(self, request: Request) -> Response:
        try:
            response = await self._send_across_restart(request)
        except TransportError as error:
            problem = f"the gateway at {self._gateway_url} does not answer: {error}"
            return error_for(request.path, 502, "api_error", problem)
        if call_id := response.headers.get("x-tokenthrift-id"):
            self._call_ids.add(call_id)
        return response

    async def _send_across_restart(self, request: Request) -> Response:
        """Only a request that never left is sent again, since any other may have been billed."""
        try:
            return await self._gateway.send(request)
        except NotSentError:
            may_wait = request.method == "POST" and isinstance(request.body, bytes)
            if may_wait and await self._supervisor.until_back():
                return await self._gateway.send(request)
            raise


@asynccontextmanager
async def run_proxy_for(
    gateway_url: str, call_ids: set[str], supervisor: Supervisor | None = None
) -> AsyncIterator[str]:
    """Starts the proxy and yields its URL. It adds each call's ID to `call_ids`."""
    async with aclosing(HttpUpstream(gateway_url)) as gateway:
        recorder = _CallIdRecorder(gateway, gateway_url, call_ids, supervisor or Supervisor())

        async def forward(request: web.Request) -> web.StreamResponse:
            # The gateway sees its own name as the host, and so cannot make this check.
            if not is_own_host(request.headers.get("host", ""), ()):
                return refuse(request, 403, "permission_error", "call this port by its address")
            return await relay(recorder, request)

        app = web.Application(handler_args={"auto_decompress": False})
        app.router.add_route("*", "/v1/{rest:.*}", forward)
        for route in ("/healthz", "/api/hello", "/tokenthrift/{kind:advice|session}/{name:.+}"):
            app.router.add_get(route, forward)
        async with on_loopback(app, shutdown_timeout=0.5) as url:
            yield url
