"""Wiring access control and limits around the gateway.

auth middleware -> dialects -> confinement -> gateway (with budgets) -> key swap -> upstream
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from proxy.gateway import Gateway
from proxy.gateway.admission import Admission
from proxy.http import Clock, Request, Response, Transport
from proxy.reporting.metrics.calls import Metrics
from proxy.reporting.page.state import RulesStatus
from proxy.server.access.issued_keys import Confinement, KeyAdmission, ProviderKeySwap
from proxy.server.access.keyring import Keyring
from proxy.server.access.middleware import AuthMiddleware
from proxy.server.access.settings import PROVIDERS_EXPOSED, Access, AccessError, is_loopback
from proxy.server.budgets.enforcer import BudgetEnforcer
from proxy.server.dialects import Edge
from proxy.server.live_rules import KeyRules
from proxy.storage.database import Database
from routing_rules.loader import RuleSet


class Protection:
    """Access control and limits. Await `open` before serving, and keep `run` going meanwhile."""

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
            raise AccessError(f"will not listen on {host}: {PROVIDERS_EXPOSED}")
        self._access = access
        self._rules = rules
        self._clock = clock
        self._on_denied = metrics.limits.denied
        self._key_rules = own = KeyRules(rules, metrics)
        self.enforcer = BudgetEnforcer(database, rules, own.in_force, clock, metrics)
        self.keyring = Keyring(database, clock) if access.uses_keys else None
        self._keys = KeyAdmission(self.keyring, own.of, self.enforcer) if self.keyring else None
        self._held_key: ProviderKeySwap | None = None
        self.admission: Admission = self._keys or self.enforcer
        self.auth = AuthMiddleware(access, host, rules, self.keyring, own.load, self._on_denied)

    @property
    def warden(self) -> BudgetEnforcer:
        """The name that `enforcer` was released under."""
        return self.enforcer

    def key_rules(self) -> list[RulesStatus]:
        return self._key_rules.statuses()

    def before(self, upstream: Transport) -> Transport:
        """The transport that the gateway sends to."""
        if self._keys:
            self._held_key = ProviderKeySwap(upstream, self._keys, self._access)
        return self._held_key or upstream

    def edge(self, inner: Transport, gateway: Gateway) -> Transport:
        """The transport that the server sends to."""
        if not (keys := self._keys):
            return Edge(inner, self._rules, self._clock)
        confined = Confinement(inner, keys, gateway.has_thread, self._on_denied)

        def edge_for(request: Request) -> Transport:
            rules = self._key_rules.of(keys.key_of(request.headers)) or self._rules
            return Edge(confined, rules, self._clock)

        return _PerRequest(edge_for)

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
class _PerRequest:
    choose: Callable[[Request], Transport]

    async def send(self, request: Request) -> Response:
        return await self.choose(request).send(request)
