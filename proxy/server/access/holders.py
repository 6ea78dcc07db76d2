"""The holders of issued keys, as the gateway meets them once they are through the door."""

from collections.abc import Callable
from dataclasses import replace

from proxy.accounting.keepalive import KeepaliveTarget
from proxy.gateway.admission import Admission, Reservation
from proxy.http import Headers
from proxy.prompt.clients import Caller
from proxy.server.access.keyring import Keyring
from proxy.storage.keys import Key
from routing_rules.loader import RuleSet


class _Revoked(Reservation):
    """A request that gets one is refused by `HeldKey`."""

    async def admit_keepalive(self, target: KeepaliveTarget) -> bool:
        return False


class Holders(Admission):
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
        raise LookupError("a request without a key has got past the door")

    def identify(self, caller: Caller) -> Caller:
        key = self.key_of(caller.headers)
        return replace(caller, key=key.name, team=key.team, own_rules=self._rules_of(key))

    def reservation(self, caller: Caller) -> Reservation:
        is_live = self.key_of(caller.headers).revoked_at is None
        return self._limits.reservation(caller) if is_live else _Revoked()
