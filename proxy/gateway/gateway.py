"""read -> identify -> classify -> plan -> render -> relay -> settle"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from proxy.accounting.account import CallAccount
from proxy.gateway.admission import Admission, NotAdmittedError, Reservation
from proxy.gateway.attempt import Call, unreachable, without_controls
from proxy.gateway.context_tracker import ContextTracker
from proxy.gateway.conversations import ConversationStore
from proxy.gateway.dry_run import DryRun
from proxy.gateway.handler import Exchange, Services, planned, with_drop_block_beta
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.housekeeping import Housekeeping
from proxy.gateway.keepalives import Keepalives
from proxy.gateway.ledger_writer import LedgerWriter
from proxy.gateway.monitor import Monitor, Unmonitored
from proxy.gateway.overload_tracker import OverloadTracker
from proxy.gateway.rewriter import Rewriter
from proxy.gateway.trim_log import TrimLog
from proxy.gateway.write_lock import CacheWriteLock
from proxy.http import Clock, Request, Response, Transport, TransportError, error_response
from proxy.ledger.record import CallRecord
from proxy.offload import offload_if
from proxy.planning.context import RequestContext
from proxy.planning.routing import PINS
from proxy.planning.updates import note_arrival
from proxy.prompt.clients import Caller, Purpose, identify_caller, identify_purpose
from proxy.prompt.prompt import Prompt
from proxy.prompt.reader import LongReadError, PromptReader
from proxy.prompt.render import can_drop_block, render
from proxy.prompt.spans import UnreadableError, model_named_in
from proxy.prompt.trims import Trimmed, as_sent
from proxy.storage.store import SqlStore
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
ADVICE = "/tokenthrift/advice/"


async def _purpose(caller: Caller, prompt: Prompt) -> Purpose:
    return await offload_if(prompt.is_large, partial(identify_purpose, caller, prompt))


class Gateway:
    """A `Transport` that makes Messages requests cheaper, and passes all others through."""

    def __init__(
        self,
        upstream: Transport,
        store: SqlStore,
        rules: Callable[[], RuleSet],
        clock: Clock,
        on_record: Callable[[CallRecord], None],
        monitor: Monitor | None = None,
        admission: Admission | None = None,
        keeps_paths: bool = False,
        witness: CaptureHooks | None = None,
    ) -> None:
        self._admission = admission or Admission()
        monitor = monitor or Unmonitored()
        ledger_writer = LedgerWriter(store, clock, on_record, monitor)
        memory = ConversationStore(store, monitor)
        self._salt = store.salt
        self._rules = rules
        self._reader = PromptReader(store.salt)
        self.housekeeping = Housekeeping(store, ledger_writer, memory.tenants, clock, monitor)
        self._services = Services(
            upstream=upstream,
            clock=clock,
            monitor=monitor,
            memory=memory,
            rewriter=Rewriter(store, monitor),
            trims=TrimLog(store, monitor),
            gate=CacheWriteLock(),
            ledger_writer=ledger_writer,
            keepalives=Keepalives(upstream, ledger_writer, memory, rules, clock, self._admission),
            rehearsals=DryRun(),
            overloads=OverloadTracker(),
            lookout=ContextTracker(memory, store.salt, keeps_paths),
            witness=witness or CaptureHooks(),
        )

    async def send(self, request: Request) -> Response:
        body = request.body
        if request.method == "POST" and isinstance(body, bytes):
            if request.path == MESSAGES:
                return await self._messages(request, body)
            if request.path == COUNT_TOKENS:
                request = await self._as_it_would_be_sent(request, body)
        if request.path.startswith(ADVICE):
            name = unquote(request.path.removeprefix(ADVICE))
            return await self._services.lookout.advise(self._identify(request), name)
        return await self._pass_through(request)

    def next_keepalive_at(self) -> float | None:
        return self._services.keepalives.next_due()

    async def send_due_keepalives(self) -> None:
        await self._services.keepalives.send_due()

    async def has_thread(self, request: Request, reply_id: str) -> bool:
        """Whether the thread that gave this reply is the caller's own."""
        return await self._services.memory.has_thread(self._identify(request), reply_id)

    async def aclose(self) -> None:
        await self.housekeeping.finish()

    def _identify(self, request: Request) -> Caller:
        return self._admission.identify(identify_caller(request.headers, self._salt))

    def _rules_of(self, caller: Caller) -> RuleSet:
        return (caller.own_rules or self._rules)()

    async def _messages(self, request: Request, body: bytes) -> Response:
        arrived = self._services.clock()
        caller = self._identify(request)
        if caller.pin and caller.pin not in PINS:
            problem = f"the x-tokenthrift-tier header must be one of {', '.join(PINS)}"
            return error_response(400, "invalid_request_error", problem)
        reservation = self._admission.reservation(caller)
        try:
            return reservation.annotate(
                await self._serve(request, body, caller, reservation, arrived)
            )
        except BaseException as error:
            reservation.release()
            if isinstance(error, NotAdmittedError):
                return error.response
            raise

    async def _serve(
        self,
        request: Request,
        body: bytes,
        caller: Caller,
        reservation: Reservation,
        arrived: float,
    ) -> Response:
        prompt = await self._read(body, caller)
        if prompt is None:
            return await self._send_unplanned(request, body, caller, reservation)
        try:
            exchange = await self._prepare(request, prompt, caller, reservation, arrived)
        except NotAdmittedError:
            raise
        except Exception:
            log.exception("planning failed, so the request goes with no new changes")
            request = await self._as_it_would_be_sent(request, body)
            assert isinstance(request.body, bytes)
            return await self._send_unplanned(request, request.body, caller, reservation)
        return await exchange.run()

    async def _read(self, body: bytes, caller: Caller) -> Prompt | None:
        tenant, lane = caller.tenant, caller.session + caller.agent
        try:
            with suppress(LongReadError):
                return self._reader.read(body, tenant, lane, only_if_quick=True)
            return await asyncio.to_thread(self._reader.read, body, tenant, lane)
        except (UnreadableError, RecursionError):
            return None

    async def _prepare(
        self,
        request: Request,
        prompt: Prompt,
        caller: Caller,
        reservation: Reservation,
        arrived: float,
    ) -> Exchange:
        services, memory = self._services, self._services.memory
        purpose = await _purpose(caller, prompt)
        tenant = await memory.tenant(caller.tenant)
        conversation, answered_by, purpose = await memory.recall(caller, purpose, prompt)
        context = RequestContext(
            prompt=prompt,
            caller=caller,
            purpose=purpose,
            conversation=conversation,
            answered_by=answered_by,
            tenant=tenant,
            shadow=memory.shadow,
            sharing=memory.sharing,
            ruleset=self._rules_of(caller),
            arrived=arrived,
            now=services.clock(),
        )
        context.ceiling = await reservation.admit(context)
        await memory.learn_of_shared_prefix(context)
        context = services.witness.arrives(context)
        note_arrival(context)
        rewritten = await services.rewriter.settle(context)
        trims = await services.trims.read(prompt, context.now)
        context = replace(context, rewrites=rewritten.all, trims=trims, now=services.clock())
        context, rewritten = services.witness.inherits(context, rewritten)
        first = await planned(context)
        if await services.gate.wait_for_writer(first):
            first = await planned(replace(context, now=services.clock()))
        return Exchange(services, request, first, rewritten, reservation)

    async def _as_it_would_be_sent(self, request: Request, body: bytes) -> Request:
        """With what earlier requests have settled, and nothing new."""
        services, caller = self._services, self._identify(request)
        prompt = await self._read(body, caller)
        if prompt is None:
            return request
        rewrites = await services.rewriter.recorded(prompt, services.clock())
        recalled = await services.memory.recall(caller, await _purpose(caller, prompt), prompt)
        trimmed = Trimmed(prompt, await services.trims.read(prompt, services.clock()))
        drop_block = recalled.conversation.drop_block or trimmed.drop_block
        ruleset = self._rules_of(caller)
        model = ruleset.rules.baseline_model(prompt.model)
        drop_block = drop_block and can_drop_block(prompt, ruleset.catalogue.get(model))
        body = render(
            prompt, model=model, rewrites=as_sent(rewrites, trimmed), drop_block=drop_block
        )
        headers = with_drop_block_beta(request.headers.copy()) if drop_block else request.headers
        return replace(request, headers=headers, body=body)

    async def _send_unplanned(
        self, request: Request, body: bytes, caller: Caller, reservation: Reservation
    ) -> Response:
        await reservation.admit_unread(body)
        services, ruleset = self._services, self._rules_of(caller)
        account = CallAccount(caller, ruleset, model_named_in(body), services.clock())

        async def closed() -> None:
            reservation.settle(account.record)
            await services.ledger_writer.book(account, {})

        call = Call(account, services.clock, services.ledger_writer.note, closed)
        forwarded = replace(request, headers=without_controls(request.headers))
        services.witness.sends(call, forwarded)
        await call.start(services.upstream, forwarded, None)
        return await call.deliver()

    async def _pass_through(self, request: Request) -> Response:
        services = self._services
        try:
            response = await services.upstream.send(
                replace(request, headers=without_controls(request.headers))
            )
        except TransportError as error:
            services.monitor.passed_through(0)
            return unreachable(error)
        services.monitor.passed_through(response.status)
        return response
