"""Finding the conversation that a request belongs to, in memory or in the store.

Every answered request leaves a pointer under the hash of its messages. The next request holds
those same messages before its last answer, and so finds it. A process that has the store to
itself trusts its memory. Otherwise it asks the store each time, and takes the later copy.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import msgspec
from lru import LRU

from proxy.accounting.account import new_id
from proxy.accounting.keepalive import KeepaliveTarget
from proxy.gateway import states
from proxy.gateway.monitor import Monitor
from proxy.gateway.tenants import Tenants
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.context_history import ContextHistory
from proxy.planning.forks import branch_of, is_fork, shares_prefix
from proxy.planning.prefixes import PrefixTracker
from proxy.planning.shadow import ShadowCache
from proxy.planning.state import Choices, Conversation, Entry, Tenant, View
from proxy.prompt.blocks import FIVE_MINUTES, salted_hash
from proxy.prompt.clients import Caller, Purpose
from proxy.prompt.efforts import has_new_input
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.sized_cache import SizedCache
from proxy.storage.base import State, StorageError
from proxy.storage.store import SqlStore

CONVERSATIONS_BYTES = 48 * 2**20
REMEMBERED_CHOICES = 5_000
REMEMBERED_POINTERS = 20_000

_Kind = TypeVar("_Kind")


class ConversationPointer(msgspec.Struct, array_like=True, gc=False):
    """What is stored under a request's messages: its conversation, and the model that answered."""

    conversation: str
    model: str
    is_fork: bool = False


class Supersession(msgspec.Struct, array_like=True, gc=False):
    """The news that a session has compacted or started anew, and so left a conversation behind."""

    lane: str
    at: float
    compacts: bool
    tools: bytes

    @classmethod
    def of(cls, context: RequestContext) -> "Supersession | None":
        role, current = context.purpose.role, context.conversation
        if current.lane and (role == "compaction" or (role == "main" and current.requests == 1)):
            return cls(current.lane, current.last_at, role == "compaction", current.tools)
        return None

    def leaves_behind(self, other: Conversation) -> bool:
        # A helper call that we do not recognise has other tools, and supersedes nothing.
        return other.lane == self.lane and (self.compacts or other.tools == self.tools)


class Recalled(NamedTuple):
    """A request's conversation, and what the request is for."""

    conversation: Conversation
    """For a fork, a copy that is never stored, so that nothing it does reaches its parent."""
    answered_by: str
    purpose: Purpose


class _Found(NamedTuple):
    conversation: Conversation
    answered_by: str
    after_fork: bool = False
    is_branch: bool = False
    """Another request has gone on from the same point, and no session ties the two together."""


class ConversationStore:
    """Finds, loads and saves conversations. It holds the shadow cache that indexes them."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self.shadow = ShadowCache()
        self.prefixes = PrefixTracker()
        self._store = store
        self._monitor = monitor
        self.tenants = Tenants(store, monitor)
        self._conversations: SizedCache[str, Conversation] = SizedCache(
            CONVERSATIONS_BYTES, states.conversation_bytes
        )
        self._choices: LRU[bytes, Choices] = LRU(REMEMBERED_CHOICES)
        self._pointers: LRU[bytes, ConversationPointer] = LRU(REMEMBERED_POINTERS)

    async def choices(self, caller: Caller, conversation: Conversation, prompt: Prompt) -> Choices:
        """The person's choices of tier. A session's outlast its conversations."""
        if not caller.root_session:
            return conversation.choices
        key = self._choices_key(caller)
        may_be_stale = self._store.shared and has_new_input(prompt, prompt.answers)
        if key not in self._choices or may_be_stale:
            stored = await self.load(key, Choices)
            self._choices[key] = stored or self._choices.get(key) or Choices()
        return self._choices[key]

    def save_choices(self, context: RequestContext) -> dict[bytes, State]:
        """What to store once they have changed."""
        if not context.caller.root_session:
            return {}
        self._choices[key := self._choices_key(context.caller)] = context.choices
        return {key: State(states.encode(context.choices))}

    def move(self, context: RequestContext, tenant: str) -> RequestContext:
        """Hands a request's conversation to the tenant that its token has turned out to be of."""
        caller = replace(context.caller, tenant=tenant)
        updates.note_tenant(context.conversation, tenant, self._lane(caller))
        return msgspec.structs.replace(context, caller=caller)

    async def recall(self, caller: Caller, purpose: Purpose, prompt: Prompt) -> Recalled:
        lane = self._lane(caller)
        sought = Purpose("main") if purpose.is_presumed else purpose
        found = await self._find(caller, sought, prompt)
        may_be_fork = sought.role in ("main", "subagent")
        if found and may_be_fork and is_fork(caller, prompt, found.conversation, found.after_fork):
            copy = branch_of(found.conversation, found.conversation.id)
            return Recalled(copy, found.answered_by, Purpose("fork"))
        if purpose.is_presumed:
            return await self.recall(caller, Purpose(purpose.role), prompt)
        if found:
            own = branch_of(found.conversation, new_id()) if found.is_branch else found.conversation
            return Recalled(own, found.answered_by, purpose)
        if purpose.role == "subagent" and (found := await self._find_parent(caller, prompt)):
            own = branch_of(found.conversation, new_id())
            own = msgspec.structs.replace(own, lane=lane, attended=False, history=ContextHistory())
            return Recalled(
                own, found.answered_by, Purpose("subagent", parent=found.conversation.id)
            )
        return Recalled(Conversation(new_id(), lane), "", purpose)

    async def _find(self, caller: Caller, purpose: Purpose, prompt: Prompt) -> _Found | None:
        if prompt.is_opening:
            return None
        if prompt.thread == "continue":
            parent = self._reply_key(caller, str(prompt.option("thread", "previous_message_id")))
            return await self._follow(caller, parent)

        parent = self._history_key(caller, purpose, prompt, prompt.newest_turn - 1)
        found = await self._by_first_call(caller, prompt, parent)
        if found := found or await self._follow(caller, parent):
            own = self._history_key(caller, purpose, prompt, len(prompt.sections))
            is_branch = not caller.session and found.conversation.messages_key not in (parent, own)
            return found._replace(is_branch=is_branch)

        # The client has edited its history, or has only its opening in common with another.
        found = await self._follow(caller, self._opening_key(caller, purpose, prompt))
        last = found.conversation.last_prompt if found else None
        if not found or not last or not (caller.session or prompt.answers > last.answers):
            return None
        thread = found.conversation.thread  # Its requests held only their own messages.
        is_next = prompt.answers == (thread.answers if thread else last.answers + 1)
        return _Found(found.conversation, found.conversation.model if is_next else "")

    async def _find_parent(self, caller: Caller, prompt: Prompt) -> _Found | None:
        """The conversation whose history and cache a forked subagent starts with."""
        parent = replace(caller, session=caller.root_session, agent=caller.parent_agent)
        found = await self._find(parent, Purpose("main"), prompt)
        last = found.conversation.last_prompt if found else None
        return found if last and shares_prefix(prompt, last) else None

    def remember(self, context: RequestContext, reply_id: str) -> dict[bytes, State]:
        """Note that a request was answered. Returns what to store."""
        caller, purpose, prompt = context.caller, context.purpose, context.prompt
        conversation = context.conversation
        messages_key = self._history_key(caller, purpose, prompt, len(prompt.sections))
        if purpose.role == "fork":
            # One that repeats its parent's last request must not take that request's place.
            keys = [] if messages_key == conversation.messages_key else [messages_key]
            return self._point_to(
                keys, ConversationPointer(conversation.id, conversation.model, is_fork=True)
            )
        updates.note_messages_key(conversation, messages_key)
        keys = [self._reply_key(caller, reply_id)] if prompt.thread else []
        if prompt.thread != "continue":
            keys.append(conversation.messages_key)
            if conversation.requests == 1 or purpose.parent:
                keys.append(self._opening_key(caller, purpose, prompt))
        self._conversations[conversation.id] = conversation
        pointers = self._point_to(keys, ConversationPointer(conversation.id, conversation.model))
        return pointers | self._news_for_others(context) if self._store.shared else pointers

    def remember_call(self, context: RequestContext, call_id: str) -> dict[bytes, State]:
        """Conversations that open alike share a pointer, and differ first in their tool calls."""
        conversation = context.conversation
        key = self._key(conversation.messages_key.hex(), call_id)
        return self._point_to([key], ConversationPointer(conversation.id, conversation.model))

    def _point_to(self, keys: list[bytes], pointer: ConversationPointer) -> dict[bytes, State]:
        for key in keys:
            self._pointers[key] = pointer
        return dict.fromkeys(keys, State(states.encode(pointer)))

    def snapshot(self, tenant: Tenant, conversation: Conversation | None) -> dict[bytes, State]:
        saved = self.tenants.snapshot(tenant)
        if conversation and conversation.requests:
            updates.note_save(conversation)
            state = State(states.encode(conversation), _progress(conversation))
            saved[_conversation_key(conversation.id)] = state
        return saved

    async def learn_of_shared_prefix(self, context: RequestContext) -> None:
        """Another process may have cached these tools and this system prompt for a like request."""
        if self._store.shared and context.now - context.conversation.last_at >= FIVE_MINUTES:
            key = self._head_key(context)
            if key and (head := await self.load(key, Conversation)):
                self.shadow.restore(context.caller.tenant, head)

    async def is_still_ours(self, target: KeepaliveTarget) -> bool:
        """Whether a keep-alive falls to this process. If the store cannot say, it falls to none."""
        if not self._store.shared:
            return True
        conversation, lease = target.conversation, target.lease
        key, lane_key = _conversation_key(conversation.id), _lane_key(conversation.lane)
        try:
            # In this order: a call stops being unsettled in the commit that saves its state.
            if await self._store.is_being_served(conversation.id, target.model, lease.renewed_at):
                return False
            found = await self._store.load_states([key, lane_key])
        except StorageError:
            self._monitor.storage_failed()
            return False
        self._take_if_later(
            target.caller, conversation, states.decode(found.get(key), Conversation)
        )
        await self.tenants.get(target.caller.tenant)
        next_one = states.decode(found.get(lane_key), Supersession)
        if next_one and next_one.at > conversation.last_at and next_one.leaves_behind(conversation):
            return False
        return target.due is not None

    async def has_thread(self, caller: Caller, reply_id: str) -> bool:
        """Whether a server-held thread gave this reply to this caller."""
        return await self._follow(caller, self._reply_key(caller, reply_id)) is not None

    async def stored_conversation(self, conversation_id: str) -> Conversation | None:
        """As the last node to serve it left it."""
        return await self.load(_conversation_key(conversation_id), Conversation)

    async def _by_first_call(
        self, caller: Caller, prompt: Prompt, messages_key: bytes
    ) -> _Found | None:
        answer = prompt.sections[prompt.newest_turn - 1].blocks if prompt.answers == 1 else ()
        call_id = next((block.tool_id for block in answer if block.call), "")
        return (
            await self._follow(caller, self._key(messages_key.hex(), call_id)) if call_id else None
        )

    async def _follow(self, caller: Caller, key: bytes) -> _Found | None:
        is_shared, pointer = self._store.shared, self._pointers.get(key)
        if pointer is None or is_shared:
            pointer = await self.load(key, ConversationPointer) or pointer
        if pointer is None:
            return None
        conversation = self._conversations.get(pointer.conversation)
        if conversation is None or is_shared:
            stored = await self.load(_conversation_key(pointer.conversation), Conversation)
            if conversation := self._conversations.get(pointer.conversation):
                self._take_if_later(caller, conversation, stored)
            elif conversation := stored:
                self._conversations[conversation.id] = conversation
        if conversation is None:
            return None
        # Also for one in memory, since others' entries may have pushed its own out.
        self.shadow.restore(caller.tenant, conversation)
        return _Found(conversation, pointer.model, pointer.is_fork)

    def _take_if_later(
        self, caller: Caller, ours: Conversation, stored: Conversation | None
    ) -> None:
        if stored and _progress(stored) > _progress(ours):
            updates.adopt(ours, stored)
            self.shadow.restore(caller.tenant, ours)

    def _news_for_others(self, context: RequestContext) -> dict[bytes, State]:
        news = {}
        if supersession := Supersession.of(context):
            news[_lane_key(supersession.lane)] = State(states.encode(supersession))
        if key := self._head_key(context):
            end = context.prompt.starts[FIRST_MESSAGE]
            kept: dict[View, dict[str, list[Entry]]] = {}
            for view, by_model in context.conversation.cache_entries.items():
                for model, entries in by_model.items():
                    if in_head := [entry for entry in entries if entry.block < end]:
                        kept.setdefault(view, {})[model] = in_head
            if kept:
                head = Conversation("", cache_entries=kept)
                news[key] = State(states.encode(head), int(context.now))
        return news

    async def load(self, key: bytes, kind: type[_Kind]) -> _Kind | None:
        found = await states.load(self._store, self._monitor, [key])
        return states.decode(found.get(key), kind) if found else None

    def _head_key(self, context: RequestContext) -> bytes | None:
        prompt = context.prompt
        if not (end := prompt.starts[FIRST_MESSAGE]):
            return None
        prefix = prompt.prefix_key(end - 1).hex()
        return b"head:" + self._key(context.caller.tenant, context.requested, prefix)

    def _history_key(self, caller: Caller, purpose: Purpose, prompt: Prompt, end: int) -> bytes:
        # A side call can repeat a conversation's history without being its next step.
        aside = purpose.role in ("side_call", "safety_check")
        history = prompt.history_key(end).hex()
        return self._key(caller.tenant, caller.session, caller.agent, str(aside), history)

    def _opening_key(self, caller: Caller, purpose: Purpose, prompt: Prompt) -> bytes:
        return b"opening:" + self._history_key(caller, purpose, prompt, FIRST_MESSAGE + 1)

    def _lane(self, caller: Caller) -> str:
        return (
            self._key(caller.tenant, caller.session, caller.agent).hex() if caller.session else ""
        )

    def _choices_key(self, caller: Caller) -> bytes:
        return b"choices:" + self._key(caller.tenant, caller.root_session)

    def _reply_key(self, caller: Caller, reply_id: str) -> bytes:
        return self._key(caller.tenant, reply_id)

    def _key(self, *parts: str) -> bytes:
        return salted_hash(self._store.salt, "\0".join(parts))


def _progress(conversation: Conversation) -> int:
    return (conversation.requests << 32) + conversation.saves


def _lane_key(lane: str) -> bytes:
    return f"lane:{lane}".encode()


def _conversation_key(conversation_id: str) -> bytes:
    return f"conversation:{conversation_id}".encode()
