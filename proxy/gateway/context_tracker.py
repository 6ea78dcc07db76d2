"""The look-ups and stored state behind observations and advice."""

import logging
from functools import partial

import msgspec
from lru import LRU

from proxy.accounting.context.advice import advice_document
from proxy.accounting.context.observer import Background, ContextObserver
from proxy.accounting.context.origins import session_of, stand_in_for_project
from proxy.accounting.context.shared_text import SharedTexts
from proxy.gateway.conversations import ConversationPointer, ConversationStore
from proxy.gateway.states import encode
from proxy.http import Headers, Response, WholeResponse, error_response
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.context_history import ContextHistory, ProjectMemory
from proxy.planning.state import Conversation
from proxy.prompt.blocks import salted_hash
from proxy.prompt.clients import Caller
from proxy.storage.base import State

log = logging.getLogger(__name__)

_SAVE_PROJECT_EVERY = 30.0
"""Seconds. A restart forgets what came since, which can only understate context debt."""


class ContextTracker:
    """Keeps what is known of sessions and projects, to measure contexts and give advice."""

    def __init__(self, conversations: ConversationStore, salt: bytes, keeps_paths: bool) -> None:
        self._conversations = conversations
        self._salt = salt
        self._keeps_paths = keeps_paths
        self._projects: LRU[bytes, ProjectMemory] = LRU(500)
        self._listed: LRU[bytes, int] = LRU(5_000)
        self._latest: LRU[bytes, str] = LRU(5_000)
        self._shared_texts = SharedTexts()

    async def observer_for(self, context: RequestContext) -> ContextObserver | None:
        """None if it fails, because a request must go all the same."""
        try:
            observer = partial(ContextObserver, context, await self._background(context))
            return await offload_if(context.prompt.is_large, observer)
        except Exception:
            log.exception("conversation %s is not observed", context.conversation.id)
            return None

    def remember(self, context: RequestContext) -> dict[bytes, State]:
        """Note that a request was answered. Returns the states to store."""
        caller, conversation, states = context.caller, context.conversation, {}
        if caller.session and context.purpose.role not in ("side_call", "safety_check"):
            key = self._session_key(caller.tenant, caller.session, caller.agent)
            if self._latest.get(key) != conversation.id:
                self._latest[key] = conversation.id
                states[key] = State(encode(ConversationPointer(conversation.id, "")))
        project = self._projects.get(key := _project_key(context))
        if project and project.changed and context.now - project.saved_at >= _SAVE_PROJECT_EVERY:
            project.changed, project.saved_at = False, context.now
            states[key] = State(encode(project))
        return states

    async def advise(self, caller: Caller, name: str) -> Response:
        """From the store, so that any node can answer. Another tenant's is as unknown as none."""
        conversation = await self._latest_in(self._session_key(caller.tenant, name, ""))
        conversation = conversation or await self._conversations.stored_conversation(name)
        if conversation is None or conversation.history.tenant != caller.tenant:
            problem = (
                "no conversation or session of that name has been answered for this credential"
            )
            return error_response(404, "not_found_error", problem)
        headers = Headers({"content-type": "application/json", "cache-control": "no-store"})
        document = advice_document(conversation.id, conversation.history)
        return WholeResponse(200, headers, msgspec.json.encode(document))

    async def _background(self, context: RequestContext) -> Background:
        caller, conversation = context.caller, context.conversation
        earlier = None
        if not conversation.history.blocks:
            stand_in = stand_in_for_project(caller, context.prompt, self._salt)
            session = session_of(caller, conversation.id, self._salt)
            updates.note_history(conversation, ContextHistory(caller.tenant, session, stand_in))
            if caller.session:
                key = self._session_key(caller.tenant, caller.session, caller.agent)
                earlier = await self._latest_in(key)
        project = self._projects.get(key := _project_key(context))
        if project is None:
            stored = await self._conversations.load(key, ProjectMemory)
            project = self._projects.setdefault(key, stored or ProjectMemory())
        history = earlier.history if earlier else None
        return Background(
            project, history, self._listed, self._salt, self._keeps_paths, self._shared_texts
        )

    async def _latest_in(self, session_key: bytes) -> Conversation | None:
        pointer = await self._conversations.load(session_key, ConversationPointer)
        return (
            await self._conversations.stored_conversation(pointer.conversation) if pointer else None
        )

    def _session_key(self, *parts: str) -> bytes:
        return b"session:" + salted_hash(self._salt, "\0".join(parts))


def _project_key(context: RequestContext) -> bytes:
    project = context.caller.project or context.conversation.history.stand_in
    return f"project:{context.caller.tenant}:{project}".encode(errors="replace")
