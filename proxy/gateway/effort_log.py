"""The inserted effort messages in the store, each committed before it is sent.

Three things say whether a turn had one, and the first that can tell is believed:

1. The signature of its answer, which is noted when the call ends. Only this tells apart
   conversations with the same history.
2. The conversation's own list, for the turns that it has seen.
3. The record that was committed for the turn, as after a change of key or a crash in mid-reply.

Once a history has a message, each later turn gets a record, even if it has no message of its own.
A turn whose record cannot be committed always goes at the client's level, so that any node can
work out the message of a turn for which it finds none.
"""

from typing import cast

from proxy.gateway import states
from proxy.gateway.edit_records import EditRecords
from proxy.gateway.monitor import Monitor
from proxy.planning.plan import Plan
from proxy.planning.state import Conversation
from proxy.prompt.efforts import (
    ENCODER,
    EffortChange,
    anchor_at,
    contained_in,
    has_new_input,
    restoring,
    signature_after,
)
from proxy.prompt.prompt import Prompt
from proxy.storage.base import UNCHANGED, RewriteRecord, State
from proxy.storage.store import SqlStore
from routing_rules.catalogue import Model
from routing_rules.vocabulary import Effort

_MAX_TURNS_LOOKED_UP = 2000


class EffortLog:
    """Reads, commits and withdraws those records."""

    def __init__(self, records: EditRecords, store: SqlStore, monitor: Monitor) -> None:
        self._records = records
        self._store = store
        self._monitor = monitor

    async def read(
        self, prompt: Prompt, own: Conversation, requested: Model | None, now: float
    ) -> list[EffortChange]:
        """The messages that this request must carry, oldest first."""
        listed = contained_in(prompt, own.efforts)
        levels = {change.answers: change.level for change in listed}
        unseen = own.last_prompt.answers + 1 if own.last_prompt else 0
        # Once a history has a message, a fork of it may have decided the newest turn already.
        recent = range(max(min(unseen, prompt.answers - 1), 0), prompt.answers + bool(levels))
        turns = [n for n in recent[-_MAX_TURNS_LOOKED_UP:] if has_new_input(prompt, n)]
        anchors = {change.answers: change.anchor for change in listed}
        anchors |= {n: anchor_at(prompt, n) for n in turns}
        keys = {self._key(anchors[n]): n for n in turns if n >= unseen and n not in levels}
        records = (await self._records.find(keys, now)).records
        levels |= {keys[key]: level for key, each in records.items() if (level := _level_in(each))}
        unrecorded = {n for key, n in keys.items() if key not in records and n < prompt.answers}

        signed = {n: signature for n in turns if (signature := signature_after(prompt, n))}
        notes = {n: self._note_keys(anchors[n], signature) for n, signature in signed.items()}
        wanted = [key for pair in notes.values() for key in pair]
        found = (await states.load(self._store, self._monitor, wanted) if wanted else None) or {}
        for n, (turn, answer) in notes.items():
            if noted := states.decode(found.get(answer), str):
                levels[n] = cast(Effort, noted)
            elif turn in found:
                levels.pop(n, None)
                unrecorded.discard(n)

        changes: list[EffortChange] = []
        for n in sorted(unrecorded | levels.keys()):
            if n in levels:
                changes.append(EffortChange(n, anchors[n], levels[n]))
            elif changes and (change := restoring(prompt, changes[-1], n, requested)):
                changes.append(change)
        return changes

    def notes_of(self, change: EffortChange, signature: str) -> dict[bytes, State]:
        """What to store with a call whose newest turn had this message."""
        turn, answer = self._note_keys(change.anchor, signature)
        return dict.fromkeys(
            [turn, answer] if signature else [turn], State(states.encode(change.level))
        )

    async def commit(self, plan: Plan) -> tuple[EffortChange, ...]:
        """Records the newest turn's message, or that it has none. Returns all that must be sent.

        A plan that leaves the turn at the client's level goes as it is, whatever the record says.
        """
        context, planned, wanted = plan.context, plan.variant.efforts, plan.newest_effort
        prompt, turn = context.prompt, context.prompt.answers
        if not planned or wanted in context.efforts or not has_new_input(prompt, turn):
            return planned
        earlier, anchor = planned[:-1] if wanted else planned, anchor_at(prompt, turn)
        key, is_lowered = self._key(anchor), plan.lowered_effort is not None
        if not is_lowered:
            otherwise = _record_of(wanted)
        elif earlier:
            requested = context.known(context.requested)
            otherwise = _record_of(restoring(prompt, earlier[-1], turn, requested))
        else:
            otherwise = UNCHANGED
        proposed = {key: _record_of(wanted)}
        level = _level_in((await self._records.claim(proposed, context.now, {key: otherwise}))[key])
        if not is_lowered:
            return planned
        return (*earlier, EffortChange(turn, anchor, level)) if level else earlier

    async def withdraw(self, change: EffortChange) -> None:
        await self._records.withdraw([self._key(change.anchor)])

    def _note_keys(self, anchor: bytes, signature: str) -> tuple[bytes, bytes]:
        answer = self._records.hash(f"{anchor.hex()}\0{signature}")
        return b"effort:" + self._key(anchor), b"effort:" + answer

    def _key(self, anchor: bytes) -> bytes:
        return self._records.hash(f"effort\0{anchor.hex()}")


def _record_of(change: EffortChange | None) -> RewriteRecord:
    return RewriteRecord(ENCODER, detail=change.level.encode() if change else b"")


def _level_in(record: RewriteRecord) -> Effort | None:
    is_message = record.encoder == ENCODER and record.detail
    return cast(Effort, record.detail.decode()) if is_message else None
