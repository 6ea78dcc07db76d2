"""What has been learned of each tenant, kept in step between processes.

A cooldown holds everywhere from the next request. Each process adds its counts to the stored ones
every so often, and at once while the loss limit is near.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from lru import LRU
from msgspec.structs import replace

from proxy.gateway import states
from proxy.gateway.monitor import Monitor
from proxy.planning import updates
from proxy.planning.loss_limit import MAX_ALLOWANCE_USD, LossLimit
from proxy.planning.state import Tenant
from proxy.storage.base import State
from proxy.storage.store import SqlStore

REMEMBERED_TENANTS = 2_000

_MERGED_AT_ONCE = 50
_URGENT_USD = 0.005
_Cooldowns = dict[str, float]


@dataclass(slots=True)
class _Known:
    tenant: Tenant
    stored: bytes
    """The tenant as the store last had it, to tell what has been learned here since."""
    stored_cooldowns: _Cooldowns = field(default_factory=dict)
    merged_totals: tuple[float, float] = (0.0, 0.0)
    """The loss limit's, at the last merge."""

    @property
    def is_urgent(self) -> bool:
        """A tenant that has saved more than any allowance can wait for the next round."""
        (saved, bet), (saved_then, bet_then) = self.tenant.loss_limit.totals, self.merged_totals
        change = abs(saved - saved_then) + abs(bet - bet_then)
        return change > _URGENT_USD and saved - bet < MAX_ALLOWANCE_USD


class Tenants:
    """Loads and saves tenants."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor
        self._known: LRU[str, _Known] = LRU(REMEMBERED_TENANTS)
        self._unmerged: dict[bytes, _Known] = {}
        self._merging = asyncio.Lock()
        self.merge_is_urgent = asyncio.Event()

    async def get(self, tenant_id: str) -> Tenant:
        known = self._known.get(tenant_id)
        if known and not self._store.shared:
            return known.tenant
        key, cooldowns_key = _key(tenant_id), _cooldowns_key(tenant_id)
        wanted = [cooldowns_key] if known else [key, cooldowns_key]
        found = await states.load(self._store, self._monitor, wanted)
        if known is None:
            tenant = states.decode((found or {}).get(key), Tenant) or Tenant(tenant_id)
            known = self._known.setdefault(tenant_id, _Known(tenant, states.encode(tenant)))
        if found is not None:
            known.stored_cooldowns = states.decode(found.get(cooldowns_key), _Cooldowns) or {}
            updates.extend_cooldowns(known.tenant, known.stored_cooldowns)
        return known.tenant

    def snapshot(self, tenant: Tenant) -> dict[bytes, State]:
        """What to store with a call."""
        known = self._known.get(tenant.id)
        if not self._store.shared:
            encoded = states.encode(tenant)
            if known:
                known.stored = encoded
            return {_key(tenant.id): State(encoded)}
        if known:
            self._unmerged[_key(tenant.id)] = known
            if known.is_urgent:
                self.merge_is_urgent.set()
        cooldowns = tenant.breaker.cooldown_until
        if cooldowns == (known.stored_cooldowns if known else {}):
            return {}
        return {_cooldowns_key(tenant.id): State(states.encode(cooldowns))}

    async def merge(self, now: float) -> None:
        """Raises `StorageError`, and then leaves the rest for next time."""
        async with self._merging:
            self.merge_is_urgent.clear()
            await self._merge(now)

    async def _merge(self, now: float) -> None:
        for _ in range(0, len(self._unmerged), _MERGED_AT_ONCE):
            some = dict(islice(self._unmerged.items(), _MERGED_AT_ONCE))
            ours = {key: states.encode(known.tenant) for key, known in some.items()}
            merges = {key: partial(_merged, some[key].stored, ours[key]) for key in some}
            for key, merged in (await self._store.merge_states(merges, now)).items():
                known, latest = self._unmerged.pop(key), states.encode(some[key].tenant)
                if latest != ours[key]:
                    self._unmerged[key] = known
                known.stored = merged
                # In place, because requests under way hold it.
                if tenant := states.decode(_merged(ours[key], latest, merged), Tenant):
                    updates.overwrite(known.tenant, tenant)
                known.merged_totals = known.tenant.loss_limit.totals


def _merged(base: bytes, ours: bytes, theirs: bytes | None) -> bytes:
    """`theirs`, with the changes that lead from `base` to `ours`."""
    before, here, there = (states.decode(each, Tenant) for each in (base, ours, theirs))
    if before is None or here is None or there is None:
        return ours
    counts = (
        msgspec.to_builtins(replace(t, loss_limit=LossLimit())) for t in (before, here, there)
    )
    merged = msgspec.convert(_with_change(*counts), Tenant)
    merged.loss_limit = there.loss_limit
    merged.loss_limit.add_change(before.loss_limit, here.loss_limit)
    # These are not counts.
    changed = {model: s for model, s in here.scales.items() if before.scales.get(model) != s}
    merged.scales = there.scales | changed
    merged.breaker.cooldown_until = there.breaker.cooldown_until
    updates.extend_cooldowns(merged, here.breaker.cooldown_until)
    return states.encode(merged)


def _with_change(before: Any, here: Any, there: Any) -> Any:
    if here == before:
        return there
    if isinstance(here, dict):
        before, there = before or {}, there or {}
        merged = {key: _with_change(before.get(key), here[key], there.get(key)) for key in here}
        only_theirs = {key: value for key, value in there.items() if key not in before}
        return only_theirs | {key: value for key, value in merged.items() if value is not None}
    if there is None:
        return here if before is None else None
    if isinstance(here, list | tuple):
        return list(map(_with_change, before or [0] * len(here), here, there))
    if not isinstance(here, int | float):
        return here
    before = before or 0
    # A count falls only when it fades, and fading twice must not take it below zero.
    return there * here / before if 0 <= here < before else there + here - before


def _key(tenant_id: str) -> bytes:
    return f"tenant:{tenant_id}".encode()


def _cooldowns_key(tenant_id: str) -> bytes:
    return f"rests:{tenant_id}".encode()
