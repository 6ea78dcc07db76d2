"""What upstream has shown of each OAuth token: how it is billed, and whose it is.

A request looks the same on a subscription as on a login that is billed by the token. Only the
reply's headers tell them apart, and only they name the workspace, which outlasts the token.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import msgspec
from lru import LRU

from proxy.accounting.account import CallAccount
from proxy.gateway import states
from proxy.gateway.monitor import Monitor
from proxy.http import Headers
from proxy.prompt.clients import Caller, holds_only_a_token, tenant_of
from proxy.storage.base import State
from proxy.storage.store import SqlStore
from routing_rules.loader import RuleSet

REMEMBERED_LOGINS = 5_000

_PLAN_LIMITS = "anthropic-ratelimit-unified-"
_API_LIMITS = ("anthropic-ratelimit-requests-limit", "anthropic-ratelimit-tokens-limit")
_ORGANIZATION, _WORKSPACE = "anthropic-organization-id", "anthropic-workspace-id"

Billing = Literal["unknown", "api", "subscription"]


class Login(msgspec.Struct, frozen=True, gc=False):
    """What is stored under a salted hash of the token."""

    billing: Billing = "unknown"
    workspace: str = ""
    """The tenant of all its workspace's tokens, or empty if upstream has named none."""


class Logins:
    """Loads, learns and saves logins. With `is_local`, only this machine can reach the gateway."""

    def __init__(
        self, store: SqlStore, monitor: Monitor, rules: Callable[[], RuleSet], is_local: bool
    ) -> None:
        self._store, self._monitor, self._rules, self._is_local = store, monitor, rules, is_local
        self._known: LRU[str, Login] = LRU(REMEMBERED_LOGINS)

    async def identify(self, caller: Caller) -> Caller:
        """Adds what earlier replies and the rules say of the caller's login, if it has one."""
        if not caller.login:
            return caller
        if caller.login not in self._known:
            found = await states.load(self._store, self._monitor, [key := _key(caller)])
            if stored := states.decode((found or {}).get(key), Login):
                self._known.setdefault(caller.login, stored)
        return self._with(self._known.get(caller.login) or Login(), caller)

    def note_reply(self, account: CallAccount, status: int, headers: Headers) -> dict[bytes, State]:
        """Books a call as its reply's headers show. Returns what to store."""
        caller, record = account.caller, account.record
        billing = _billing_shown(headers)
        if not caller.login or (status != 200 and billing != "subscription"):
            return {}
        before = self._known.get(caller.login) or Login()
        workspace = self._workspace(caller, billing, headers) if status == 200 else ""
        self._known[caller.login] = login = Login(billing, before.workspace or workspace)
        shown = self._with(login, caller)
        record.subscription, record.tenant = shown.subscription, shown.tenant
        return {} if login == before else {_key(caller): State(states.encode(login))}

    def _with(self, login: Login, caller: Caller) -> Caller:
        billing, tenant = login.billing, caller.tenant
        if holds_only_a_token(caller.headers):
            settings = self._rules().rules.logins
            billing = billing if settings.billing == "auto" else settings.billing
            if settings.tenant == "single":
                tenant = tenant_of(self._store.salt, "\n", caller.headers.get(_WORKSPACE, ""))
            elif settings.tenant == "workspace" or (settings.tenant == "auto" and self._is_local):
                tenant = login.workspace or tenant
        return replace(
            caller,
            tenant=tenant,
            subscription=billing == "subscription",
            billing_in_doubt=billing == "unknown",
        )

    def _workspace(self, caller: Caller, billing: Billing, headers: Headers) -> str:
        if not (headers.get(_ORGANIZATION) or headers.get(_WORKSPACE)):
            return ""
        # No header can hold a line break, so no credential has the same hash.
        owner = f"\n{headers.get(_ORGANIZATION, '')}\n{billing == 'subscription'}"
        workspace = headers.get(_WORKSPACE) or caller.headers.get(_WORKSPACE, "")
        return tenant_of(self._store.salt, owner, workspace)


def _billing_shown(headers: Headers) -> Billing:
    if any(name.lower().startswith(_PLAN_LIMITS) for name in headers):
        return "subscription"
    return "api" if any(name in headers for name in _API_LIMITS) else "unknown"


def _key(caller: Caller) -> bytes:
    return f"login:{caller.login}".encode()
