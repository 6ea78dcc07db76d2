"""Finding the conversation that a request belongs to, in memory or in the store.

Every answered request leaves a `Trace` under the hash of its messages. The next request holds
those same messages before its last answer, and so finds it.
"""

import logging
from typing import NamedTuple, TypeVar

import msgspec
from lru import LRU

from proxy.gateway.monitor import Monitor
from proxy.planning.shadow import Shadow
from proxy.planning.sharing import Sharing
from proxy.planning.situation import Situation
from proxy.planning.state import Conversation, Tenant
from proxy.prompt.blocks import salted_hash
from proxy.prompt.clients import Caller, Purpose
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.settling.account import new_id
from proxy.storage.base import StorageError, Store

log = logging.getLogger(__name__)

_STATE_VERSION = b"\x01"
_State = TypeVar("_State", bound=msgspec.Struct)


class Trace(msgspec.Struct, array_like=True, gc=False):
    conversation: str
    model: str


class Recalled(NamedTuple):
    conversation: Conversation
    answered_by: str


class Memory:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self.shadow = Shadow()
        self.sharing = Sharing()
        self._store = store
        self._monitor = monitor
        self._tenants: LRU[str, Tenant] = LRU(2_000)
        self._conversations: LRU[str, Conversation] = LRU(5_000)
        self._traces: LRU[bytes, Trace] = LRU(20_000)

    async def tenant(self, tenant_id: str) -> Tenant:
        if tenant := self._tenants.get(tenant_id):
            return tenant
        stored = await self.load(_tenant_key(tenant_id), Tenant)
        return self._tenants.setdefault(tenant_id, stored or Tenant(tenant_id))

    async def recall(self, caller: Caller, purpose: Purpose, prompt: Prompt) -> Recalled:
        lane = (
            self._key(caller.tenant, caller.session, caller.agent).hex() if caller.session else ""
        )
        fresh = Recalled(Conversation(new_id(), lane), "")
        if prompt.is_opening:
            return fresh
        if prompt.thread == "continue":
            parent = self._reply_key(caller, str(prompt.option("thread", "previous_message_id")))
            return await self._follow(caller, parent) or fresh

        parent = self._history_key(caller, purpose, prompt, prompt.newest_turn - 1)
        if found := await self._follow(caller, parent):
            own = self._history_key(caller, purpose, prompt, len(prompt.sections))
            if lane or found.conversation.tip in (parent, own):
                return found
            return Recalled(_fork(found.conversation), found.answered_by)

        # The client has edited its history, or has only its opening in common with another.
        found = await self._follow(caller, self._opening_key(caller, purpose, prompt))
        outline = found.conversation.outline if found else None
        if not found or not outline or not (lane or prompt.answers > outline.answers):
            return fresh
        is_next = prompt.answers == outline.answers + 1
        return Recalled(found.conversation, found.conversation.model if is_next else "")

    def remember(self, situation: Situation, reply_id: str) -> dict[bytes, bytes]:
        """Note that a request was answered. Returns the traces to store."""
        caller, purpose, prompt = situation.caller, situation.purpose, situation.prompt
        conversation = situation.conversation
        conversation.tip = self._history_key(caller, purpose, prompt, len(prompt.sections))
        keys = [self._reply_key(caller, reply_id)] if prompt.thread else []
        if prompt.thread != "continue":
            keys.append(conversation.tip)
            if conversation.requests == 1:
                keys.append(self._opening_key(caller, purpose, prompt))
        trace = Trace(conversation.id, conversation.model)
        self._conversations[conversation.id] = conversation
        for key in keys:
            self._traces[key] = trace
        return dict.fromkeys(keys, encode_state(trace))

    async def has_thread(self, caller: Caller, reply_id: str) -> bool:
        """Whether a server-held thread gave this reply to this caller."""
        return await self._follow(caller, self._reply_key(caller, reply_id)) is not None

    async def stored_conversation(self, conversation_id: str) -> Conversation | None:
        """As the last node to serve it left it."""
        return await self.load(_conversation_key(conversation_id), Conversation)

    async def _follow(self, caller: Caller, key: bytes) -> Recalled | None:
        trace = self._traces.get(key) or await self.load(key, Trace)
        if trace is None:
            return None
        conversation = self._conversations.get(trace.conversation)
        if conversation is None:
            stored = await self.load(_conversation_key(trace.conversation), Conversation)
            if stored is None:
                return None
            conversation = self._conversations.setdefault(stored.id, stored)
            self.shadow.restore(caller.tenant, conversation)
        return Recalled(conversation, trace.model)

    async def load(self, key: bytes, kind: type[_State]) -> _State | None:
        try:
            stored = await self._store.load_state(key)
        except StorageError as error:
            log.warning("planning without stored state: %s", error)
            self._monitor.storage_failed()
            return None
        if stored is None or not stored.startswith(_STATE_VERSION):
            return None
        try:
            return msgspec.msgpack.decode(stored[1:], type=kind)
        except msgspec.DecodeError as error:
            log.warning("ignoring damaged planner state: %s", error)
            return None

    def _history_key(self, caller: Caller, purpose: Purpose, prompt: Prompt, end: int) -> bytes:
        # A side call can repeat a conversation's history without being its next step.
        aside = purpose.role in ("side_call", "safety_check")
        history = prompt.history_key(end).hex()
        return self._key(caller.tenant, caller.session, caller.agent, str(aside), history)

    def _opening_key(self, caller: Caller, purpose: Purpose, prompt: Prompt) -> bytes:
        return b"opening:" + self._history_key(caller, purpose, prompt, FIRST_MESSAGE + 1)

    def _reply_key(self, caller: Caller, reply_id: str) -> bytes:
        return self._key(caller.tenant, reply_id)

    def _key(self, *parts: str) -> bytes:
        return salted_hash(self._store.salt, "\0".join(parts))


def snapshot(tenant: Tenant, conversation: Conversation) -> dict[bytes, bytes]:
    states = {_tenant_key(tenant.id): encode_state(tenant)}
    if conversation.requests:
        states[_conversation_key(conversation.id)] = encode_state(conversation)
    return states


def _fork(conversation: Conversation) -> Conversation:
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(conversation), type=Conversation)
    return msgspec.structs.replace(copy, id=new_id(), leases={}, waiting=None)


def encode_state(state: msgspec.Struct) -> bytes:
    return _STATE_VERSION + msgspec.msgpack.encode(state)


def _tenant_key(tenant_id: str) -> bytes:
    return f"tenant:{tenant_id}".encode()


def _conversation_key(conversation_id: str) -> bytes:
    return f"conversation:{conversation_id}".encode()
