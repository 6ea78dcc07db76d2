"""Message Batches: noting each as it is created, and booking its results once they are read."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec

from proxy.accounting.batches import record_of_result
from proxy.gateway import states
from proxy.gateway.admission import Admission, NotAdmittedError
from proxy.gateway.attempt import MeteredUpstream, unreachable
from proxy.gateway.batch_results import ResultsStream
from proxy.gateway.monitor import Monitor
from proxy.http import Request, Response, TransportError, WholeResponse
from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import BATCH_PREFIX, Unsettled
from proxy.offload import offload_if
from proxy.plain_json import parse_or_none
from proxy.prompt.clients import Caller
from proxy.storage.base import State, StorageError
from proxy.storage.store import SqlStore
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

BATCHES = "/v1/messages/batches"

_ID = r"[\w-]{1,128}"
_PATH = re.compile(rf"{BATCHES}/({_ID})(/results)?", re.ASCII)
_MOST_REQUESTS = 100_000
_MOST_OWN_READS = 16
_INLINE_BYTES = 2**20
_INLINE_LINES = 50


class Owner(msgspec.Struct):
    """Who created a batch, and so pays for it, whoever reads its results."""

    tenant: str
    client: str
    key: str
    team: str
    project: str


class Batches:
    """Serves the batch endpoints. Requests and replies pass through as they are."""

    def __init__(
        self,
        pass_through: Callable[[Request], Awaitable[Response]],
        metered: MeteredUpstream,
        store: SqlStore,
        admission: Admission,
        monitor: Monitor,
        on_record: Callable[[CallRecord], None],
    ) -> None:
        self._pass_through, self._metered, self._store = pass_through, metered, store
        self._admission, self._monitor, self._on_record = admission, monitor, on_record
        self._own_reads: dict[str, asyncio.Task[None]] = {}

    async def send(self, request: Request, caller: Caller, ruleset: RuleSet) -> Response:
        found = _PATH.fullmatch(request.path) if request.method == "GET" else None
        try:
            if (request.method, request.path) == ("POST", BATCHES):
                return await self._create(request, caller)
            if found and found[2]:
                return await self._results(request, found[1], caller, ruleset)
            if found:
                return await self._status(request, found[1], caller, ruleset)
        except TransportError as error:
            return unreachable(error)
        return await self._pass_through(request)

    async def aclose(self) -> None:
        for task in self._own_reads.values():
            task.cancel()
        await asyncio.gather(*self._own_reads.values(), return_exceptions=True)

    async def _create(self, request: Request, caller: Caller) -> Response:
        reservation = self._admission.reservation(caller)
        try:
            await reservation.admit_batch()
        except NotAdmittedError as error:
            return error.response
        finally:
            reservation.release()
        response, batch = await self._described(request)
        if isinstance(name := batch.get("id"), str) and re.fullmatch(_ID, name, re.ASCII):
            note = Unsettled(BATCH_PREFIX + name, self._metered.clock(), name, calls=_size(batch))
            owner = Owner(caller.tenant, caller.client, caller.key, caller.team, caller.project)
            await self._metered.ledger.note(note, {_owner_key(name): State(states.encode(owner))})
        return reservation.annotate(response)

    async def _status(
        self, request: Request, name: str, caller: Caller, ruleset: RuleSet
    ) -> Response:
        """Anthropic's SDKs fetch results from `results_url`, past us, so we read them too."""
        response, batch = await self._described(request)
        has_room = name not in self._own_reads and len(self._own_reads) < _MOST_OWN_READS
        if has_room and _goes_past_us(request, batch) and not caller.may_be_subscription:
            own = Request("GET", f"{request.path}/results", request.headers.copy(), b"")
            own.headers.popall("accept", None)
            task = self._own_reads[name] = asyncio.create_task(
                self._read(own, name, caller, ruleset)
            )
            task.add_done_callback(lambda _: self._own_reads.pop(name))
        return response

    async def _read(self, request: Request, name: str, caller: Caller, ruleset: RuleSet) -> None:
        try:
            if await self._store.is_outstanding(name):
                async with aclosing(await self._results(request, name, caller, ruleset)) as results:
                    while await results.read_chunk():
                        pass
        except (StorageError, TransportError) as error:
            log.warning("batch %s stays outstanding: %s", name, error)

    async def _results(
        self, request: Request, name: str, caller: Caller, ruleset: RuleSet
    ) -> Response:
        owner = await self._owner(name, caller)
        response = await self._pass_through(request)
        if owner is None or response.status not in (200, 206):
            return response
        reservation = self._admission.reservation(owner)
        is_whole = response.status == 200

        async def book(lines: list[bytes], is_last: bool) -> bool:
            nonlocal is_whole
            now = self._metered.clock()
            found = await offload_if(
                len(lines) > _INLINE_LINES or sum(map(len, lines)) > _INLINE_BYTES,
                lambda: [record_of_result(line, name, owner, ruleset, now) for line in lines],
            )
            is_whole &= None not in found
            try:
                # First, or a new meter would start from a ledger that has these calls already.
                await reservation.open_meters(name)
                records = list(filter(None, found))
                new = await self._store.commit_results(name, records, is_last and is_whole, now)
            except StorageError as error:
                log.error("batch %s is booked when its results are next read: %s", name, error)
                self._monitor.storage_failed()
                return False
            reservation.charge(name, new)
            for record in new:
                self._on_record(record)
            return True

        return ResultsStream(response, book)

    async def _owner(self, name: str, reader: Caller) -> Caller | None:
        """The reader, for a batch that was created elsewhere. None if the store cannot say."""
        found = await states.load(self._store, self._monitor, [_owner_key(name)])
        if found is None:
            log.error("batch %s is booked when its results are next read", name)
            return None
        if (owner := states.decode(found.get(_owner_key(name)), Owner)) is None:
            return reader
        own_rules = reader.own_rules if owner.key == reader.key else None
        return replace(reader, own_rules=own_rules, **msgspec.structs.asdict(owner))

    async def _described(self, request: Request) -> tuple[Response, dict[str, Any]]:
        """The reply, and the batch that it describes."""
        response = await self._pass_through(request)
        if response.status != 200:
            return response, {}
        batch = parse_or_none(body := await response.read())
        return WholeResponse(200, response.headers, body), batch if isinstance(batch, dict) else {}


def _owner_key(name: str) -> bytes:
    return f"batch:{name}".encode()


def _size(batch: dict[str, Any]) -> int:
    """Its number of requests, or the most that a batch can have if it does not say."""
    counts = batch.get("request_counts")
    given = [n for n in counts.values() if isinstance(n, int)] if isinstance(counts, dict) else []
    return sum(given) if 0 < sum(given) <= _MOST_REQUESTS else _MOST_REQUESTS


def _goes_past_us(request: Request, batch: dict[str, Any]) -> bool:
    """Whether an SDK has been given a link to results on another host."""
    with suppress(ValueError):
        host = urlsplit(str(batch.get("results_url") or "")).netloc
        is_sdk = "x-stainless-lang" in request.headers
        return is_sdk and host not in ("", request.headers.get("host"))
    return False
