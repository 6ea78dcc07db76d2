"""What was sent stays sent: each payload's form is committed before it first goes upstream."""

import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache
from lru import LRU

from proxy.gateway.monitor import Monitor
from proxy.gateway.offload import offload_if
from proxy.planning.formats import Found, payloads_in, policy_for
from proxy.planning.situation import Situation
from proxy.prompt.blocks import salted_hash
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite
from proxy.storage.base import RewriteRecord, StorageError, Store
from serializers import choose, reencode
from serializers.tokens import estimate_tokens

log = logging.getLogger(__name__)

_AS_IT_CAME = RewriteRecord()
_REMEMBERED_RECORDS = 100_000
_REMEMBERED_OUTPUT_BYTES = 64 * 2**20
_INLINE_BYTES = 32 * 1024


class _Output(NamedTuple):
    literal: bytes
    format: str
    tokens_saved: int


class Rewritten(NamedTuple):
    standing: list[Rewrite]
    """Decided by an earlier request."""
    new: dict[bytes, Rewrite]

    @property
    def all(self) -> list[Rewrite]:
        return [*self.standing, *self.new.values()]


class Rewriter:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store = store
        self._monitor = monitor
        self._records: LRU[bytes, RewriteRecord] = LRU(_REMEMBERED_RECORDS)
        self._outputs: LRUCache[bytes, _Output] = LRUCache(
            _REMEMBERED_OUTPUT_BYTES, lambda output: min(len(output.literal) + 200, 2**26)
        )

    async def recorded(self, prompt: Prompt, now: float) -> list[Rewrite]:
        """Apply the records that exist, and make none."""
        found = list(payloads_in(prompt))
        await self._look_up(found, now)
        return await self._apply(prompt, found)

    async def settle(self, situation: Situation) -> Rewritten:
        """Apply the records that exist, and decide for every payload that has none."""
        prompt = situation.prompt
        found = list(payloads_in(prompt))
        undecided = await self._look_up(found, situation.now)
        won = await self._decide(situation, undecided) if undecided else set()
        rewritten = Rewritten([], {})
        for each in found:
            if rewrite := await self._rewrite(prompt, each):
                if each.payload.key in won and each.payload.key not in rewritten.new:
                    rewritten.new[each.payload.key] = rewrite
                else:
                    rewritten.standing.append(rewrite)
        return rewritten

    async def withdraw(self, keys: Collection[bytes]) -> None:
        for key in keys:
            self._records[key] = _AS_IT_CAME
        try:
            await self._store.withdraw_rewrites(keys)
        except StorageError as error:
            self._failed(error)

    async def _look_up(self, found: list[Found], now: float) -> list[Found]:
        """Returns the payloads that are known to have no record."""
        unknown = [each for each in found if each.payload.key not in self._records]
        if not unknown:
            return []
        try:
            records = await self._store.find_rewrites({f.payload.key for f in unknown}, now)
        except StorageError as error:
            self._failed(error)
            return []
        self._records.update(records)
        return [each for each in unknown if each.payload.key not in records]

    async def _decide(self, situation: Situation, undecided: list[Found]) -> set[bytes]:
        """Returns the keys for which our proposal stands."""
        proposed: dict[bytes, RewriteRecord] = {}
        outputs: dict[bytes, _Output] = {}
        for block, payload in undecided:
            if payload.key in proposed:
                continue
            proposed[payload.key] = _AS_IT_CAME
            if policy := policy_for(situation, block):
                text = situation.prompt.string_at(block, payload.span)
                encoding = await offload_if(
                    len(text) > _INLINE_BYTES, partial(choose, text, policy)
                )
                if encoding:
                    output_hash = salted_hash(self._store.salt, encoding.text)
                    proposed[payload.key] = RewriteRecord(encoding.encoder, output_hash)
                    saved = encoding.tokens_before - encoding.tokens_after
                    literal = msgspec.json.encode(encoding.text)
                    outputs[payload.key] = _Output(literal, encoding.format, saved)
        try:
            standing = await self._store.claim_rewrites(proposed, situation.now)
        except StorageError as error:
            self._failed(error)
            standing = dict.fromkeys(proposed, _AS_IT_CAME)
        self._records.update(standing)
        won = {key for key in outputs if standing[key] == proposed[key]}
        self._outputs.update({key: outputs[key] for key in won})
        return won

    async def _apply(self, prompt: Prompt, found: list[Found]) -> list[Rewrite]:
        return [rewrite for each in found if (rewrite := await self._rewrite(prompt, each))]

    async def _rewrite(self, prompt: Prompt, found: Found) -> Rewrite | None:
        key, span = found.payload.key, found.payload.span
        record = self._records.get(key)
        if record is None or not record.encoder:
            return None
        output = self._outputs.get(key)
        if output is None:
            text = prompt.string_at(found.block, span)
            output = await offload_if(
                len(text) > _INLINE_BYTES, partial(self._repeat, text, record)
            )
            if output is None:
                log.error("encoder %s no longer gives its recorded output", record.encoder)
                self._records[key] = _AS_IT_CAME
                return None
            self._outputs[key] = output
        return Rewrite(found.block, span, *output)

    def _repeat(self, text: str, record: RewriteRecord) -> _Output | None:
        encoded = reencode(text, record.encoder)
        if encoded is None or salted_hash(self._store.salt, encoded) != record.output_hash:
            return None
        saved = estimate_tokens(text) - estimate_tokens(encoded)
        return _Output(msgspec.json.encode(encoded), record.encoder.partition("/")[0], saved)

    def _failed(self, error: StorageError) -> None:
        log.warning("making no new rewrites: %s", error)
        self._monitor.storage_failed()
