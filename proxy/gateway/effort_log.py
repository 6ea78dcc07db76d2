"""The inserted effort messages in the store, each committed before it is sent.

Three things say whether a turn had one, and the first that can tell is believed:

1. The signature of its answer, which is noted when the call ends. Only this tells apart
   conversations with the same history.
2. The conversation's own list, for the turns that it has seen.
3. The record that was committed for the turn, as after a change of key or a crash in mid-reply.
"""

import logging
from collections.abc import Collection
from typing import cast

from proxy.gateway import states
from proxy.gateway.monitor import Monitor
from proxy.planning.state import Conversation
from proxy.prompt.blocks import salted_hash
from proxy.prompt.efforts import (
    ENCODER,
    EffortChange,
    anchor_at,
    contained_in,
    has_new_input,
    signature_after,
)
from proxy.prompt.prompt import Prompt
from proxy.storage.base import RewriteRecord, State, StorageError
from proxy.storage.store import SqlStore
from routing_rules.vocabulary import Effort

log = logging.getLogger(__name__)

_MAX_TURNS_LOOKED_UP = 2000


class EffortLog:
    """Reads, commits and withdraws those records."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor

    async def read(self, prompt: Prompt, own: Conversation, now: float) -> list[EffortChange]:
        """The messages that this request must carry, oldest first."""
        levels = {change.answers: change.level for change in contained_in(prompt, own.efforts)}
        unseen = own.last_prompt.answers + 1 if own.last_prompt else 0
        # Once a history has a message, a fork of it may have decided the newest turn already.
        recent = range(max(min(unseen, prompt.answers - 1), 0), prompt.answers + bool(levels))
        turns = [n for n in recent[-_MAX_TURNS_LOOKED_UP:] if has_new_input(prompt, n)]
        anchors = {n: anchor_at(prompt, n) for n in (*levels, *turns)}
        keys = {self._key(anchors[n]): n for n in turns if n >= unseen and n not in levels}
        for key, record in (await self._records(keys, now) if keys else {}).items():
            if record.encoder == ENCODER:
                levels[keys[key]] = cast(Effort, record.detail.decode())

        signed = {n: signature for n in turns if (signature := signature_after(prompt, n))}
        notes = {n: self._note_keys(anchors[n], signature) for n, signature in signed.items()}
        wanted = [key for pair in notes.values() for key in pair]
        found = (await states.load(self._store, self._monitor, wanted) if wanted else None) or {}
        for n, (turn, answer) in notes.items():
            if level := states.decode(found.get(answer), str):
                levels[n] = cast(Effort, level)
            elif turn in found:
                levels.pop(n, None)
        return [EffortChange(n, anchors[n], levels[n]) for n in sorted(levels)]

    def notes_of(self, change: EffortChange, signature: str) -> dict[bytes, State]:
        """What to store with a call whose newest turn had this message."""
        turn, answer = self._note_keys(change.anchor, signature)
        return dict.fromkeys(
            [turn, answer] if signature else [turn], State(states.encode(change.level))
        )

    async def commit(self, change: EffortChange, now: float) -> bool:
        """False if it could not be committed, or that turn has another record."""
        key, record = self._key(change.anchor), RewriteRecord(ENCODER, detail=change.level.encode())
        try:
            return (await self._store.claim_rewrites({key: record}, now))[key] == record
        except StorageError as error:
            self._failed(error)
            return False

    async def withdraw(self, change: EffortChange) -> None:
        try:
            await self._store.withdraw_rewrites([self._key(change.anchor)])
        except StorageError as error:
            self._failed(error)

    async def _records(self, keys: Collection[bytes], now: float) -> dict[bytes, RewriteRecord]:
        try:
            return await self._store.find_rewrites(keys, now)
        except StorageError as error:
            self._failed(error)
            return self._store.recall_rewrites(keys)

    def _note_keys(self, anchor: bytes, signature: str) -> tuple[bytes, bytes]:
        answer = salted_hash(self._store.salt, f"{anchor.hex()}\0{signature}")
        return b"effort:" + self._key(anchor), b"effort:" + answer

    def _key(self, anchor: bytes) -> bytes:
        return salted_hash(self._store.salt, f"effort\0{anchor.hex()}")

    def _failed(self, error: StorageError) -> None:
        log.debug("lowering no effort: %s", error)
        self._monitor.storage_failed()
