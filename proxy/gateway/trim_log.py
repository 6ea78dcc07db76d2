"""Trims in the store: for each point of a history, what was decided when it was first seen.

A point's record is filed under all the messages up to it, whoever sends them. It says which trim
was made there, or that none was. A trim is also filed under the messages just before its point,
where it is found again after the client has dropped or changed earlier ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from proxy.gateway.edit_records import TRUSTED_SECONDS, EditRecords
from proxy.planning.context import RequestContext
from proxy.prompt.prompt import Prompt
from proxy.prompt.trim_points import histories_at, log_key, moved, points_in, surroundings_of
from proxy.prompt.trims import ENCODERS, Trim, applies_to, results_in, trims_bytes
from proxy.sized_cache import SizedCache
from proxy.storage.base import UNCHANGED, RewriteRecord

_REMEMBERED_BYTES = 24 * 2**20
_POINTS_SEARCHED_IN_MEMORY = 32
_UNSEEN_POINTS_RECORDED = 16
"""Few, because all points are unseen in every request of a client with a sliding window."""
_LOG_PAGE = 8


class _Known(NamedTuple):
    """The trims up to a point that has been answered, and so can change no more."""

    point: int = 0
    trims: tuple[Trim, ...] = ()
    trusted_until: float = float("-inf")


class TrimLog:
    """Reads, commits and withdraws those records."""

    def __init__(self, records: EditRecords) -> None:
        self._records = records
        self._known: SizedCache[bytes, _Known] = SizedCache(
            _REMEMBERED_BYTES, lambda known: trims_bytes(known.trims)
        )

    async def read(self, prompt: Prompt, now: float) -> tuple[Trim, ...]:
        """The trims that this request must carry, oldest first."""
        points = points_in(prompt)
        if not points:
            return ()
        known = self._latest_known(prompt, points)
        is_trusted = now < known.trusted_until
        keys = self._keys(prompt, range(known.point + 1, points.stop) if is_trusted else points)
        found, is_complete = await self._records.find(keys.values(), now)
        earlier, trusted_until = known.trims, known.trusted_until
        if not is_trusted:
            logged = await self._read_log(prompt, now)
            if is_complete:
                earlier, trusted_until = (), now + TRUSTED_SECONDS
            earlier += logged
        unseen = {n: key for n, key in keys.items() if key not in found}
        if not is_complete:
            unseen = {n: key for n, key in unseen.items() if n > known.point}
            trusted_until = float("-inf")
        recorded = filter(None, map(_decoded, found.values()))
        trims = (*earlier, *recorded, *await self._adopt(prompt, unseen, now))
        trims = tuple(sorted(dict.fromkeys(trims), key=lambda trim: trim.answers))
        if (answered := prompt.answers - 1) in keys:
            # One from the numbered log may lie further on, where no point's record will tell of it.
            kept = tuple(t for t in trims if t.answers <= answered or t in earlier)
            self._known[keys[answered]] = _Known(answered, kept, trusted_until)
        return tuple(trim for trim in trims if applies_to(prompt, trim))

    async def commit(self, context: RequestContext, trim: Trim | None) -> tuple[Trim, ...]:
        """Records the newest point's trim, or that it has none. Returns all that must be sent.

        Those lack `trim` if it could not be committed, or an earlier request decided otherwise.
        """
        prompt, now, earlier = context.prompt, context.now, tuple(context.trims)
        is_decided = any(t.answers == prompt.answers and applies_to(prompt, t) for t in earlier)
        if is_decided or not points_in(prompt):
            return earlier
        key = self._key(prompt, prompt.answers)
        if trim is None and not context.rules.trim.enabled:
            # Only a resend under other rules could trim here, which is not worth a wait.
            await self._records.note({key: UNCHANGED}, now)
            return earlier
        standing = _decoded((await self._records.claim({key: _encoded(trim)}, now))[key])
        if trim and standing == trim:
            copy = {self._local_key(prompt, trim): _encoded(trim)}
            await self._records.claim(copy, now, otherwise=copy)
        return (*earlier, standing) if standing else earlier

    async def withdraw(self, prompt: Prompt, trim: Trim) -> None:
        keys = [self._key(prompt, trim.answers), self._local_key(prompt, trim)]
        await self._records.withdraw(keys)

    def _latest_known(self, prompt: Prompt, points: range) -> _Known:
        for point in points[-2::-1][:_POINTS_SEARCHED_IN_MEMORY]:
            if known := self._known.get(self._key(prompt, point)):
                return known
        return _Known()

    async def _adopt(self, prompt: Prompt, unseen: Mapping[int, bytes], now: float) -> list[Trim]:
        """Finds the trims that these points had under an earlier form of the history."""
        if unseen.keys() <= {prompt.answers}:
            return []
        keys = self._local_keys(prompt, range(min(unseen), prompt.answers + 1))
        keys = {n: key for n, key in keys.items() if n in unseen}
        found = (await self._records.find(keys.values(), now)).records
        names = {result.name for result in results_in(prompt)} if found else set()
        trims = {
            n: moved(trim, n)
            for n, key in keys.items()
            # Some clients use a tool ID again, so the results must be the same too.
            if (trim := _decoded(found.get(key, UNCHANGED))) and trim.results & names
        }
        sent = [n for n in unseen if n < prompt.answers or n in trims][-_UNSEEN_POINTS_RECORDED:]
        await self._records.note({unseen[n]: _encoded(trims.get(n)) for n in sent}, now)
        return list(trims.values())

    async def _read_log(self, prompt: Prompt, now: float) -> tuple[Trim, ...]:
        """The trims that the first release stored, in a numbered log for each conversation."""
        name = log_key(prompt)
        records: list[RewriteRecord] = []
        while True:
            numbers = range(len(records), len(records) + _LOG_PAGE)
            keys = [self._records.hash(f"trim\0{name}\0{number}") for number in numbers]
            found = (await self._records.find(keys, now)).records
            records += [found[key] for key in keys if key in found]
            if len(found) < _LOG_PAGE:
                break
        trims = tuple(filter(None, map(_decoded, records)))
        copies = {self._local_key(prompt, t): _encoded(t) for t in trims if applies_to(prompt, t)}
        await self._records.note(copies, now)
        return trims

    def _key(self, prompt: Prompt, point: int) -> bytes:
        return self._keys(prompt, range(point, point + 1))[point]

    def _keys(self, prompt: Prompt, points: range) -> dict[int, bytes]:
        histories = zip(points, histories_at(prompt, points), strict=True)
        return {n: self._records.hash(f"trim at\0{history.hex()}") for n, history in histories}

    def _local_key(self, prompt: Prompt, trim: Trim) -> bytes:
        return self._local_keys(prompt, range(trim.answers, trim.answers + 1))[trim.answers]

    def _local_keys(self, prompt: Prompt, points: range) -> dict[int, bytes]:
        names = zip(points, surroundings_of(prompt, points), strict=True)
        return {n: self._records.hash(f"trim near\0{name}") for n, name in names}


def _encoded(trim: Trim | None) -> RewriteRecord:
    return RewriteRecord(trim.encoder, detail=msgspec.msgpack.encode(trim)) if trim else UNCHANGED


def _decoded(record: RewriteRecord) -> Trim | None:
    return msgspec.msgpack.decode(record.detail, type=Trim) if record.encoder in ENCODERS else None
