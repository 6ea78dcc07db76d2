"""Recording each payload's encoding before it is first sent, and repeating it afterwards."""

import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec
from lru import LRU

from proxy.gateway.edit_records import TRUSTED_SECONDS, EditRecords
from proxy.levers.formats import PayloadAt, payloads_in, policy_for
from proxy.offload import Turns, offload_if
from proxy.planning.context import RequestContext, Rewrites
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite
from proxy.sized_cache import SizedCache
from proxy.storage.base import UNCHANGED, RewriteRecord
from serializers import choose, reencode
from serializers.tokens import estimate_tokens

log = logging.getLogger(__name__)

_REMEMBERED_RECORDS = 50_000
_REMEMBERED_OUTPUT_BYTES = 24 * 2**20
_OUTPUT_BYTES = 200
_INLINE_BYTES = 32 * 1024
_ENCODED_PER_REQUEST = 8 * 2**20
"""Bytes of new payloads. More than this fits no context window, and goes as it came."""


class _Known(NamedTuple):
    record: RewriteRecord
    trusted_until: float = float("-inf")


_Held = dict[bytes, RewriteRecord]
"""One request's records, which others may push out of memory while it waits."""


class _Output(NamedTuple):
    literal: bytes
    format: str
    tokens_saved: int


class Rewriter:
    """Reads, makes and withdraws the records that say how each payload is encoded."""

    def __init__(self, store: EditRecords) -> None:
        self._store = store
        self._records: LRU[bytes, _Known] = LRU(_REMEMBERED_RECORDS)
        self._unanswered: LRU[bytes, bool] = LRU(_REMEMBERED_RECORDS)
        self._outputs: SizedCache[bytes, _Output] = SizedCache(
            _REMEMBERED_OUTPUT_BYTES, lambda output: _OUTPUT_BYTES + len(output.literal)
        )

    async def recorded(self, prompt: Prompt, now: float) -> list[Rewrite]:
        """Apply the records that exist, and make none."""
        found = list(payloads_in(prompt))
        held: _Held = {}
        await self._look_up(prompt, found, now, held)
        return [rewrite for _, rewrite in await self._apply(prompt, found, held)]

    async def decide(self, context: RequestContext) -> Rewrites:
        """Apply the records that exist, and decide for every payload that has none."""
        prompt = context.prompt
        found = list(payloads_in(prompt))
        held: _Held = {}
        undecided, is_certain = await self._look_up(prompt, found, context.now, held)
        won = await self._claim(context, undecided, held) if undecided and is_certain else set()
        if not is_certain:
            await self._store.note({each.payload.key: UNCHANGED for each in undecided}, context.now)
        standing: list[Rewrite] = []
        new: dict[bytes, Rewrite] = {}
        for key, rewrite in await self._apply(prompt, found, held):
            is_retried = (
                self._unanswered.pop(key, False)
                and rewrite.block >= prompt.starts[prompt.newest_turn]
            )
            if (key in won or is_retried) and key not in new:
                new[key] = rewrite
            else:
                standing.append(rewrite)
        return Rewrites(standing, new)

    def went_unanswered(self, keys: Collection[bytes]) -> None:
        """They are still new to the client's next try, which may withdraw them if it is refused."""
        for key in keys:
            self._unanswered[key] = True

    async def withdraw(self, keys: Collection[bytes]) -> None:
        for key in keys:
            self._records[key] = _Known(UNCHANGED)
        await self._store.withdraw(keys)

    async def _look_up(
        self, prompt: Prompt, found: list[PayloadAt], now: float, held: _Held
    ) -> tuple[list[PayloadAt], bool]:
        """Returns the payloads for which no record was found, and whether that is certain."""
        unsure = []
        for each in found:
            if known := self._records.get(each.payload.key):
                held[each.payload.key] = known.record
            if known is None or known.trusted_until < now:
                unsure.append(each)
        if not unsure:
            return [], True
        keys = {each.payload.key for each in unsure}
        records, is_complete = await self._store.find(keys, now)
        if is_complete:
            held.update(records)
            self._learn(prompt, unsure, records, now)
            return [each for each in unsure if each.payload.key not in records], True
        for key, record in records.items():
            # Only a withdrawal changes a record, and we may know of one before it is heard of.
            if key not in held or not record.encoder:
                held[key] = record
                self._records[key] = _Known(record)
        return [each for each in unsure if each.payload.key not in held], False

    def _learn(
        self,
        prompt: Prompt,
        found: list[PayloadAt],
        records: dict[bytes, RewriteRecord],
        now: float,
    ) -> None:
        # Until a block has been answered, another process may yet withdraw its record.
        answered = prompt.starts[prompt.newest_turn] if self._store.shared else len(prompt.blocks)
        for block, payload in found:
            if record := records.get(payload.key):
                is_final = block < answered or not record.encoder
                known = _Known(record, now + TRUSTED_SECONDS) if is_final else _Known(record)
                self._records[payload.key] = known

    async def _claim(
        self, context: RequestContext, undecided: list[PayloadAt], held: _Held
    ) -> set[bytes]:
        """Returns the keys for which our proposal stands."""
        proposed: dict[bytes, RewriteRecord] = {}
        outputs: dict[bytes, _Output] = {}
        turns, room = Turns(), _ENCODED_PER_REQUEST
        for block, payload in undecided:
            await turns.give_way()
            if payload.key in proposed:
                continue
            proposed[payload.key] = UNCHANGED
            size = payload.span[1] - payload.span[0]
            if size <= room and (policy := policy_for(context, block)):
                room -= size
                text = context.prompt.string_at(block, payload.span)
                encoding = await offload_if(
                    len(text) > _INLINE_BYTES, partial(choose, text, policy)
                )
                if encoding:
                    output_hash = self._store.hash(encoding.text)
                    proposed[payload.key] = RewriteRecord(encoding.encoder, output_hash)
                    saved = encoding.tokens_before - encoding.tokens_after
                    literal = msgspec.json.encode(encoding.text)
                    outputs[payload.key] = _Output(literal, encoding.format, saved)
        standing = await self._store.claim(proposed, context.now)
        held.update(standing)
        self._learn(context.prompt, undecided, standing, context.now)
        won = {key for key in outputs if standing[key] == proposed[key]}
        self._outputs.update({key: outputs[key] for key in won})
        return won

    async def _apply(
        self, prompt: Prompt, found: list[PayloadAt], held: _Held
    ) -> list[tuple[bytes, Rewrite]]:
        rewrites, turns = [], Turns()
        for each in found:
            key = each.payload.key
            # What is in memory is the later word, since it may have been withdrawn.
            record = known.record if (known := self._records.get(key)) else held.get(key)
            if record and record.encoder:
                if (output := self._outputs.get(key)) is None:
                    await turns.give_way()
                    output = await self._encode_again(prompt, each, record)
                if output:
                    rewrite = Rewrite(each.block, each.payload.span, *output, record.encoder)
                    rewrites.append((key, rewrite))
        return rewrites

    async def _encode_again(
        self, prompt: Prompt, found: PayloadAt, record: RewriteRecord
    ) -> _Output | None:
        key, text = found.payload.key, prompt.string_at(found.block, found.payload.span)
        output = await offload_if(len(text) > _INLINE_BYTES, partial(self._repeat, text, record))
        if output:
            self._outputs[key] = output
        else:
            log.error("encoder %s no longer gives its recorded output", record.encoder)
            if known := self._records.get(key):
                self._records[key] = known._replace(record=UNCHANGED)
        return output

    def _repeat(self, text: str, record: RewriteRecord) -> _Output | None:
        encoded = reencode(text, record.encoder)
        if encoded is None or self._store.hash(encoded) != record.output_hash:
            return None
        saved = estimate_tokens(text) - estimate_tokens(encoded)
        return _Output(msgspec.json.encode(encoded), record.encoder.partition("/")[0], saved)
