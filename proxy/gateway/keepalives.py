"""Sending the keep-alives that have been planned. Bodies and credentials stay in memory."""

import asyncio
import heapq
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from proxy.accounting.keepalive import TIMEOUT_SECONDS, KeepaliveAccount, KeepaliveTarget
from proxy.gateway.admission import Admission
from proxy.gateway.attempt import Attempt, AttemptCallbacks, MeteredUpstream
from proxy.gateway.conversations import ConversationStore, Supersession
from proxy.http import Request
from proxy.levers.cache_lifetime import CacheLifetime
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.prompt.render import as_keepalive
from routing_rules.loader import RuleSet

_LEAD_SECONDS = 5
_AT_ONCE = 32
_STATE_BYTES = 32 * 1024
"""About what a held request keeps in memory besides its body: its conversation and tenant."""
_INLINE_BYTES = 2**20


class _Held(NamedTuple):
    """A request as it was sent, kept to be repeated as a keep-alive."""

    target: KeepaliveTarget
    request: Request
    size: int


class KeepaliveScheduler(AttemptCallbacks[KeepaliveAccount]):
    """Holds the requests whose cache entries are to be refreshed, and sends each when it is due."""

    def __init__(
        self,
        metered: MeteredUpstream,
        conversations: ConversationStore,
        rules: Callable[[], RuleSet],
        admission: Admission,
    ) -> None:
        self._metered, self._conversations = metered, conversations
        self._rules, self._admission = rules, admission
        self._held: dict[str, dict[str, _Held]] = {}
        """By conversation, least recently active first, and then by model."""
        self._held_bytes = 0
        self._queue: list[tuple[float, str, str]] = []
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def follow(self, context: RequestContext, model: str, sent: Request) -> None:
        """Take over the plan that an answered request has left on its conversation's leases."""
        conversation = context.conversation
        if supersession := Supersession.of(context):
            self._drop_superseded(supersession)
        candidates = list(self._release(conversation.id).values())
        if model in conversation.leases and isinstance(sent.body, bytes):
            target = KeepaliveTarget.of(context, model)
            candidates.append(_Held(target, sent, len(sent.body) + _STATE_BYTES))
        for held in candidates:
            self._hold(held)
        budget = context.rules.cache.keepalive.max_memory_mb * 2**20
        while self._held_bytes > budget:
            self._release(next(iter(self._held)))

    def next_due(self) -> float | None:
        while self._queue:
            due, conversation, model = self._queue[0]
            held = self._held.get(conversation, {}).get(model)
            if held and held.target.due == due:
                return due
            heapq.heappop(self._queue)
            if held and held.target.due is None:
                self._forget(held.target)
        return None

    async def send_due(self) -> None:
        batch: list[_Held] = []
        while (due := self.next_due()) is not None and due <= self._metered.clock():
            _, conversation, model = heapq.heappop(self._queue)
            held = self._held[conversation][model]
            if not any(held is other for other in batch):
                batch.append(held)
        by_upstream: dict[tuple[str, str], list[_Held]] = {}
        for held in batch:
            by_upstream.setdefault((held.target.tenant.id, held.target.model), []).append(held)
        await asyncio.gather(*map(self._send_all, by_upstream.values()))

    async def _send_all(self, batch: list[_Held]) -> None:
        """One goes ahead, so that the others are not paid for if it shows that they do not work."""
        first = asyncio.ensure_future(self._send(batch[0]))
        try:
            await asyncio.wait([first], timeout=_LEAD_SECONDS)
            await asyncio.gather(first, *map(self._send, batch[1:]))
        finally:
            first.cancel()

    async def _send(self, held: _Held) -> None:
        async with self._slots:
            target, request = held.target, held.request
            assert isinstance(request.body, bytes)
            body = await offload_if(held.size > _INLINE_BYTES, partial(as_keepalive, request.body))
            is_ours, now = await self._conversations.is_still_ours(target), self._metered.clock()
            if not is_ours:
                self._forget(target)
                return
            ruleset = (target.caller.own_rules or self._rules)()
            if target.due is None or target.due > now:
                return
            reservation = self._admission.reservation(target.caller)
            account = KeepaliveAccount(target, ruleset, now)
            is_admitted = _still_wanted(target, ruleset, now)
            is_admitted = is_admitted and await reservation.admit_keepalive(target)
            # The conversation may move on, and others may bet, while the budget is being asked.
            if not (is_admitted and account.is_within_limit) or target.due is None:
                reservation.release()
                updates.stop_keepalives(target.lease)
                self._forget(target)
                return
            request = Request("POST", request.target, request.headers, body)
            attempt = Attempt(self._metered, self, request, account, reservation)
            # One that times out is booked as incomplete, which stops those after it.
            with suppress(TimeoutError):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await attempt.start()
                    await (await attempt.deliver()).read()

    async def on_completion(self, attempt: Attempt[KeepaliveAccount]) -> None:
        target = attempt.account.target
        if (due := target.due) is not None:
            heapq.heappush(self._queue, (due, target.conversation.id, target.model))
        else:
            self._forget(target)
        attempt.states |= self._conversations.snapshot(target.tenant, target.conversation)

    def _hold(self, held: _Held) -> None:
        target = held.target
        if (due := target.due) is not None:
            by_model = self._held.setdefault(target.conversation.id, {})
            if earlier := by_model.get(target.model):
                self._held_bytes -= earlier.size
            by_model[target.model] = held
            self._held_bytes += held.size
            heapq.heappush(self._queue, (due, target.conversation.id, target.model))

    def _forget(self, target: KeepaliveTarget) -> None:
        conversation, model = target.conversation.id, target.model
        by_model = self._held.get(conversation, {})
        if model in by_model and by_model[model].target is target:
            self._held_bytes -= by_model.pop(model).size
            if not by_model:
                del self._held[conversation]

    def _release(self, conversation: str) -> dict[str, _Held]:
        by_model = self._held.pop(conversation, {})
        self._held_bytes -= sum(held.size for held in by_model.values())
        return by_model

    def _drop_superseded(self, supersession: Supersession) -> None:
        for by_model in list(self._held.values()):
            other = next(iter(by_model.values())).target.conversation
            if supersession.leaves_behind(other):
                self._release(other.id)


def _still_wanted(target: KeepaliveTarget, ruleset: RuleSet, now: float) -> bool:
    """The rules may have been edited since the plan, and the machine may have slept."""
    caps, lease = ruleset.rules.cache.keepalive, target.lease
    return (
        caps.enabled
        and not ruleset.rules.observe
        and lease.sent < caps.max_count
        and lease.spent_usd < caps.max_usd
        and now < lease.renewed_at + lease.ttl
        and not target.tenant.breaker.is_cooling_down(CacheLifetime.name, target.requested, now)
        and not target.tenant.breaker.is_cooling_down("keepalive", target.model, now)
    )
