"""Fitting access control and limits round the gateway.

door -> dialects -> confinement -> gateway (asking the warden) -> held key -> upstream
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from proxy.gateway import Gateway
from proxy.gateway.admission import Admission
from proxy.http import Clock, Request, Response, Transport
from proxy.reporting.metrics.calls import Metrics
from proxy.server.access.confinement import Confinement
from proxy.server.access.issued_keys import HeldKey, Holders
from proxy.server.access.keyring import Keyring
from proxy.server.access.middleware import AuthMiddleware
from proxy.server.access.settings import LENDS_PROVIDERS, Access, AccessError, is_loopback
from proxy.server.budgets.enforcer import BudgetEnforcer
from proxy.server.dialects import Edge
from proxy.server.live_rules import KeyRules
from proxy.storage.database import Database
from routing_rules.loader import RuleSet


class Protection:
    """Raises `AccessError`. Await `open` before serving, and keep `run` going meanwhile."""

    def __init__(
        self,
        access: Access,
        host: str,
        database: Database,
        rules: Callable[[], RuleSet],
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        access.check(host)
        if rules().rules.providers and not (access.uses_keys or is_loopback(host)):
            raise AccessError(f"will not listen on {host}: {LENDS_PROVIDERS}")
        self._access = access
        self._rules = rules
        self._clock = clock
        self._on_denied = metrics.limits.denied
        self._key_rules = own = KeyRules(rules, metrics)
        self.enforcer = BudgetEnforcer(database, rules, own.in_force, clock, metrics)
        self.keyring = Keyring(database) if access.uses_keys else None
        self._holders = Holders(self.keyring, own.of, self.enforcer) if self.keyring else None
        self._held_key: HeldKey | None = None
        self.admission: Admission = self._holders or self.enforcer
        self.door = AuthMiddleware(access, host, rules, self.keyring, own.load, self._on_denied)

    def before(self, upstream: Transport) -> Transport:
        """What the gateway sends to."""
        if self._holders:
            self._held_key = HeldKey(upstream, self._holders, self._access)
        return self._held_key or upstream

    def edge(self, inner: Transport, gateway: Gateway) -> Transport:
        """What the server sends to."""
        if not (holders := self._holders):
            return Edge(inner, self._rules, self._clock)
        confined = Confinement(inner, holders, gateway.has_thread, self._on_denied)

        def edge_for(request: Request) -> Transport:
            rules = self._key_rules.of(holders.key_of(request.headers)) or self._rules
            return Edge(confined, rules, self._clock)

        return _Chosen(edge_for)

    async def open(self) -> None:
        if self.keyring:
            await self.keyring.refresh()

    async def run(self) -> None:
        watchers = [each.watch() for each in (self.keyring, self._held_key) if each]
        await asyncio.gather(self.enforcer.run(), *watchers)

    async def aclose(self) -> None:
        await self._key_rules.aclose()
        await self.enforcer.aclose()


@dataclass(frozen=True, slots=True)
class _Chosen:
    choose: Callable[[Request], Transport]

    async def send(self, request: Request) -> Response:
        return await self.choose(request).send(request)
