"""The gateway: it puts the parts together, and gives each request to the one that serves it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from proxy.accounting.account import CallAccount
from proxy.gateway.admission import Admission, NotAdmittedError, Reservation
from proxy.gateway.attempt import (
    Attempt,
    AttemptCallbacks,
    MeteredUpstream,
    unreachable,
    without_controls,
)
from proxy.gateway.batches import BATCHES, Batches
from proxy.gateway.context_builder import ContextBuilder
from proxy.gateway.context_tracker import ContextTracker
from proxy.gateway.conversations import ConversationStore
from proxy.gateway.edit_records import EditRecords
from proxy.gateway.effort_log import EffortLog
from proxy.gateway.handler import RequestHandler
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.housekeeping import Housekeeping
from proxy.gateway.keepalives import KeepaliveScheduler
from proxy.gateway.ledger_writer import LedgerWriter
from proxy.gateway.logins import Logins
from proxy.gateway.monitor import Monitor, Unmonitored
from proxy.gateway.rewriter import Rewriter
from proxy.gateway.sender import ClientRequest, PlanSender
from proxy.gateway.shadow_sampler import ShadowSampler
from proxy.gateway.study_store import StudyStore
from proxy.gateway.trim_log import TrimLog
from proxy.gateway.write_lock import CacheWriteLock
from proxy.http import Clock, Request, Response, Transport, TransportError, error_response
from proxy.ledger.record import CallRecord
from proxy.levers.routing import PINS
from proxy.prompt.clients import Caller, identify_caller
from proxy.prompt.reader import PromptReader
from proxy.prompt.spans import model_named_in
from proxy.storage.store import SqlStore
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"
ADVICE = "/tokenthrift/advice/"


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
        is_local: bool = False,
        shadow_calls: bool = False,
    ) -> None:
        self._rules, self._clock, self._salt = rules, clock, store.salt
        self._admission = admission = admission or Admission()
        self._monitor = monitor = monitor or Unmonitored()
        self._hooks = hooks = witness or CaptureHooks()
        self._logins = logins = Logins(store, monitor, rules, is_local)
        self._metered = metered = MeteredUpstream(
            upstream, LedgerWriter(store, clock, on_record, monitor), clock, logins
        )
        self._conversations = conversations = ConversationStore(store, monitor)
        self._context_tracker = tracker = ContextTracker(conversations, store.salt, keeps_paths)
        self._keepalives = keepalives = KeepaliveScheduler(metered, conversations, rules, admission)
        records = EditRecords(store, monitor)
        rewriter, trims, lock = Rewriter(records), TrimLog(records), CacheWriteLock()
        reader, efforts = PromptReader(store.salt), EffortLog(records, store, monitor)
        studies = StudyStore(store, monitor)
        self.shadow = (
            ShadowSampler(metered, studies, rules, admission, monitor) if shadow_calls else None
        )
        """None in a replay, which has no other model's answers."""
        self._builder = ContextBuilder(
            reader, conversations, rewriter, trims, efforts, studies, hooks, clock
        )
        sender = PlanSender(metered, conversations, tracker, keepalives, efforts, lock, hooks)
        self._handler = RequestHandler(
            sender, rewriter, trims, efforts, lock, hooks, monitor, clock
        )
        self._batches = Batches(self._pass_through, metered, store, admission, monitor, on_record)
        self.housekeeping = Housekeeping(
            store, metered.ledger, conversations.tenants, clock, monitor
        )

    async def send(self, request: Request) -> Response:
        body = request.body
        if request.method == "POST" and isinstance(body, bytes):
            if request.path == MESSAGES:
                return await self._messages(request, body)
            if request.path == COUNT_TOKENS:
                request = await self._with_recorded_edits(
                    request, body, await self._identify(request)
                )
        if request.path.startswith(BATCHES):
            caller = await self._identify(request)
            return await self._batches.send(request, caller, self._rules_of(caller))
        if request.path.startswith(ADVICE):
            name = unquote(request.path.removeprefix(ADVICE))
            return await self._context_tracker.advise(await self._identify(request), name)
        return await self._pass_through(request)

    def next_keepalive_at(self) -> float | None:
        return self._keepalives.next_due()

    async def send_due_keepalives(self) -> None:
        await self._keepalives.send_due()

    async def has_thread(self, request: Request, reply_id: str) -> bool:
        """Whether the thread that gave this reply is the caller's own."""
        return await self._conversations.has_thread(await self._identify(request), reply_id)

    async def aclose(self) -> None:
        if self.shadow:
            await self.shadow.aclose()
        await self._batches.aclose()
        await self.housekeeping.finish()

    async def _identify(self, request: Request) -> Caller:
        caller = await self._logins.identify(identify_caller(request.headers, self._salt))
        return self._admission.identify(caller)

    def _rules_of(self, caller: Caller) -> RuleSet:
        return (caller.own_rules or self._rules)()

    async def _messages(self, request: Request, body: bytes) -> Response:
        arrived = self._clock()
        caller = await self._identify(request)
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
        prompt, ruleset = await self._builder.read(body, caller), self._rules_of(caller)
        if prompt is None:
            return await self._send_unplanned(request, caller, reservation)
        try:
            context = await self._builder.build(prompt, caller, ruleset, reservation, arrived)
            plan = await self._handler.first_plan(context)
        except NotAdmittedError:
            raise
        except Exception:
            log.exception("planning failed, so the request goes with no new changes")
            request = await self._with_recorded_edits(request, body, caller)
            return await self._send_unplanned(request, caller, reservation)
        client = ClientRequest(request, reservation)
        response = await self._handler.serve(client, plan)
        return self.shadow.follow(client.attempts[-1], response) if self.shadow else response

    async def _with_recorded_edits(self, request: Request, body: bytes, caller: Caller) -> Request:
        return await self._builder.with_recorded_edits(
            request, body, caller, self._rules_of(caller)
        )

    async def _send_unplanned(
        self, request: Request, caller: Caller, reservation: Reservation
    ) -> Response:
        assert isinstance(request.body, bytes)
        await reservation.admit_unread(request.body)
        model = model_named_in(request.body)
        account = CallAccount(caller, self._rules_of(caller), model, self._clock())
        request = replace(request, headers=without_controls(request.headers))
        attempt = Attempt(self._metered, AttemptCallbacks(), request, account, reservation)
        self._hooks.on_attempt(attempt)
        await attempt.start()
        return await attempt.deliver()

    async def _pass_through(self, request: Request) -> Response:
        try:
            request = replace(request, headers=without_controls(request.headers))
            response = await self._metered.upstream.send(request)
        except TransportError as error:
            self._monitor.passed_through(0)
            return unreachable(error)
        self._monitor.passed_through(response.status)
        return response
