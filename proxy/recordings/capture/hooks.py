"""Watching the gateway serve a request, to note what its decisions rest on."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Raw

from proxy.gateway.attempt import Call
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.rewriter import Rewritten
from proxy.http import Request
from proxy.planning.context import RequestContext
from proxy.planning.context_history import ContextHistory
from proxy.planning.shadow import Cache, ShadowCache
from proxy.planning.sharing import Sharing
from proxy.planning.state import Entry, Tenant, View
from proxy.prompt.prompt import Prompt
from proxy.recordings.capture.checkpoint import Cached, Checkpoint, Encoded
from routing_rules.loader import RuleSet

_Key = tuple[str, View, str, bytes]


class Sending(NamedTuple):
    call: Call
    request: Request
    shared_end: int | None
    reuse_chance: float


@dataclass(slots=True)
class Notes:
    checkpoint: Checkpoint | None = None
    ruleset: RuleSet | None = None
    sendings: list[Sending] = field(default_factory=list)
    shared_end: int | None = None
    reuse_chance: float = 0.0


current_notes: ContextVar[Notes] = ContextVar("current_notes")
"""Set by the capture in front of the gateway, for the request that it is passing on."""


class RecordingHooks(CaptureHooks):
    def arrives(self, context: RequestContext) -> RequestContext:
        notes = current_notes.get(None)
        if notes is None:
            return context
        # No decision rests on the trail, which is large and can hold paths.
        conversation = msgspec.structs.replace(context.conversation, trail=ContextHistory())
        notes.ruleset = context.ruleset
        notes.checkpoint = checkpoint = Checkpoint(
            context.arrived,
            Raw(msgspec.json.encode(context.tenant)),
            Raw(msgspec.json.encode(conversation)),
            context.answered_by,
            context.caller.subscription,
            context.ceiling,
            purpose=context.purpose if context.purpose.follows_parent else None,
        )
        return replace(
            context,
            shadow=_WatchedShadow(context.shadow, context.tenant.id, checkpoint.cached),
            sharing=_WatchedSharing(context.sharing, notes),
        )

    def inherits(
        self, context: RequestContext, rewritten: Rewritten
    ) -> tuple[RequestContext, Rewritten]:
        if (notes := current_notes.get(None)) and notes.checkpoint:
            notes.checkpoint.trims = list(context.trims)
            notes.checkpoint.encoded = [
                Encoded(each.block, each.span, each.encoder, each.tokens_saved)
                for each in rewritten.standing
            ]
        return context, rewritten

    def sends(self, call: Call, request: Request) -> None:
        if notes := current_notes.get(None):
            notes.sendings.append(Sending(call, request, notes.shared_end, notes.reuse_chance))


class _WatchedShadow(ShadowCache):
    """It stands in for each cache's entries too, to see what is found among them."""

    def __init__(self, shadow: ShadowCache, tenant: str, found: list[Cached]) -> None:
        self._entries = shadow._entries
        self._tenant = tenant
        self._found = found
        self._known: set[_Key] = set()

    def of(self, tenant: str, view: View, model: str, key_at: Callable[[int], bytes]) -> Cache:
        cache = super().of(tenant, view, model, key_at)
        return cache._replace(entries=cast(Any, self)) if tenant == self._tenant else cache

    def get(self, key: _Key) -> Entry | None:
        entry = self._entries.get(key)
        if entry and key not in self._known:
            self._known.add(key)
            self._found.append(Cached(key[1], key[2], copy(entry)))
        return entry

    def __setitem__(self, key: _Key, entry: Entry) -> None:
        self._known.add(key)
        self._entries[key] = entry


class _WatchedSharing(Sharing):
    def __init__(self, sharing: Sharing, notes: Notes) -> None:
        vars(self).update(vars(sharing))
        self._notes = notes

    def shared_end(self, tenant: Tenant, prompt: Prompt, now: float) -> int | None:
        self._notes.shared_end = super().shared_end(tenant, prompt, now)
        return self._notes.shared_end

    def reuse_chance(self, tenant: Tenant, prompt: Prompt) -> float:
        self._notes.reuse_chance = super().reuse_chance(tenant, prompt)
        return self._notes.reuse_chance
