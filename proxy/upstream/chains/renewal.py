"""Holding each chain's credentials, and renewing them on a thread before they expire."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from yarl import URL

from proxy.http import Headers, NotSentError, Request
from proxy.upstream.chains.base import Chain, Fetch, Fetched
from proxy.upstream.relay import ConnectionPools
from routing_rules.providers import BEDROCK, Provider

WAIT_SECONDS = 30
STUCK_SECONDS = 300
PAUSE_SECONDS = 10
"""Between renewals while the old credentials still work, so that an outage is not hammered."""

log = logging.getLogger(__name__)


class CredentialChains:
    """Create it inside a running event loop."""

    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools
        self._loop = asyncio.get_running_loop()
        self._held: dict[tuple[str | None, ...], _Held] = {}

    async def get(self, provider: Provider) -> Mapping[str, str]:
        """Raises `NotSentError`, whose text holds no credential."""
        held = self._held.get(_key(provider))
        if held is None or held.is_stuck:
            held = self._held[_key(provider)] = _Held(partial(_chain_for, provider, self._fetch))
        return await held.get()

    def forget(self, provider: Provider, refused: Mapping[str, str]) -> None:
        """Has the chain searched afresh, since a login may have replaced these credentials."""
        if (held := self._held.get(_key(provider))) and held.credentials is refused:
            del self._held[_key(provider)]

    def _fetch(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> Fetched:
        async def exchange() -> Fetched:
            address = URL(url, encoded=True)
            request = Request(method, address.raw_path_qs, Headers(headers), body)
            try:
                async with asyncio.timeout(seconds):
                    reply = await self._connections.send(str(address.origin()), request)
                    return Fetched(reply.status, reply.headers, await reply.read())
            except TimeoutError:
                raise NotSentError(f"{address.host} did not answer") from None

        return asyncio.run_coroutine_threadsafe(exchange(), self._loop).result()


def _key(provider: Provider) -> tuple[str | None, ...]:
    return provider.type, provider.aws_profile, provider.region


def _chain_for(provider: Provider, fetch: Fetch) -> Chain:
    # Both are slow to import, and the second is an extra.
    if provider.type == BEDROCK:
        from proxy.upstream.chains.aws import AwsChain

        return AwsChain(provider, fetch)
    from proxy.upstream.chains.google import GoogleChain

    return GoogleChain(fetch)


class _Held:
    """One chain's credentials. Parallel requests share a renewal, and wait only if they must."""

    def __init__(self, make_chain: Callable[[], Chain]) -> None:
        self.credentials: Mapping[str, str] = {}
        self._make_chain = make_chain
        self._chain: Chain | None = None
        self._renewal: asyncio.Task[str] | None = None
        self._started_at = 0.0

    @property
    def is_stuck(self) -> bool:
        is_renewing = self._renewal is not None and not self._renewal.done()
        return is_renewing and time.monotonic() > self._started_at + STUCK_SECONDS

    async def get(self) -> Mapping[str, str]:
        if self.credentials and self._chain and not self._chain.is_expired():
            if self._chain.is_due() and time.monotonic() >= self._started_at + PAUSE_SECONDS:
                self._start()
            return self.credentials
        self.credentials = {}
        try:
            problem = await asyncio.wait_for(asyncio.shield(self._start()), WAIT_SECONDS)
        except TimeoutError:
            problem = f"the credential chain gave no answer in {WAIT_SECONDS:g} s"
        if problem:
            raise NotSentError(problem)
        return self.credentials

    def _start(self) -> asyncio.Task[str]:
        if self._renewal is None or self._renewal.done():
            self._started_at = time.monotonic()
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> str:
        """What went wrong, if anything."""
        result: Future[Mapping[str, str]] = Future()
        result.set_running_or_notify_cancel()
        # Not the loop's executor, where a stuck credential process would hold up the exit.
        threading.Thread(target=self._run, args=(result,), daemon=True).start()
        try:
            self.credentials = await asyncio.wrap_future(result)
        except NotSentError as error:
            if self.credentials:
                log.warning("going on with the last credentials: %s", error)
            else:
                self._chain = None  # Its files may be mended before the next request.
            return str(error)
        return ""

    def _run(self, result: Future[Mapping[str, str]]) -> None:
        try:
            self._chain = self._chain or self._make_chain()
            result.set_result(self._chain.renew())
        except Exception as error:
            result.set_exception(error)
