"""Sending a plan upstream, and recovering when the gateway's own changes are refused."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from proxy.accounting.account import PlannedAccount
from proxy.delivery import SKIP_HEADER
from proxy.gateway.admission import NotAdmittedError, Reservation
from proxy.gateway.attempt import Call, without_controls
from proxy.gateway.context_tracker import ContextTracker
from proxy.gateway.conversations import ConversationStore
from proxy.gateway.dry_run import DryRun
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.keepalives import Keepalives
from proxy.gateway.ledger_writer import LedgerWriter
from proxy.gateway.monitor import Monitor
from proxy.gateway.overload_tracker import OverloadTracker
from proxy.gateway.rewriter import Rewriter, Rewritten
from proxy.gateway.trim_log import TrimLog
from proxy.gateway.write_lock import CacheWriteLock
from proxy.http import Clock, Headers, Request, Response, Transport, WholeResponse, error_body
from proxy.ledger.record import LEVERS, Decision, Lever
from proxy.offload import offload_if
from proxy.planning.context import RequestContext
from proxy.planning.plan import Plan
from proxy.planning.planner import plan
from proxy.planning.trimming import overflow
from proxy.prompt.render import DROP_BLOCK_BETA, can_drop_block, render
from proxy.storage.base import State

log = logging.getLogger(__name__)

_BINDING_ERROR = b"bound to a different conversation"
_REFUSALS = (400, 413, 422)
_MODEL_REFUSALS = (403, 404)
_MARKER_LEVERS: set[Lever] = {"cache_markers", "cache_lifetime"}


@dataclass(frozen=True, slots=True)
class Services:
    upstream: Transport
    clock: Clock
    monitor: Monitor
    memory: ConversationStore
    rewriter: Rewriter
    trims: TrimLog
    gate: CacheWriteLock
    ledger_writer: LedgerWriter
    keepalives: Keepalives
    rehearsals: DryRun
    lookout: ContextTracker
    overloads: OverloadTracker
    witness: CaptureHooks


async def planned(context: RequestContext) -> Plan:
    return await offload_if(context.prompt.is_large, partial(plan, context))


def with_drop_block_beta(headers: Headers) -> Headers:
    betas = headers.getall("anthropic-beta", [])
    if not any(DROP_BLOCK_BETA in value for value in betas):
        headers["anthropic-beta"] = ",".join([*betas, DROP_BLOCK_BETA])
    return headers


class Exchange:
    """One client request, which can take more than one upstream call."""

    def __init__(
        self,
        services: Services,
        request: Request,
        first: Plan,
        rewritten: Rewritten,
        reservation: Reservation,
    ) -> None:
        self._services = services
        self._request = request
        self._plan = first
        self._rewritten = rewritten
        self._reservation = reservation
        self._trimming = first.trimming
        context = first.context
        if context.prompt.thread and context.trimmed.drop_block:
            # Its later requests will not show the trim, and may not change a parameter.
            context.conversation.drop_block = True
        self._drop_block = context.conversation.drop_block
        self._open: list[Call] = []
        self._leave_gate: Callable[[], None] = lambda: None

    async def run(self) -> Response:
        try:
            return await self._run()
        except BaseException:
            self._leave_gate()
            for call in self._open:
                await call.abandon()
            raise
        finally:
            self._open.clear()  # Calls refer back here, and a cycle would keep the bodies alive.

    async def _run(self) -> Response:
        if problem := overflow(self._plan.context):
            headers = Headers({"content-type": "application/json"})
            raise NotAdmittedError(
                WholeResponse(400, headers, error_body("invalid_request_error", problem))
            )
        await self._record_trim()
        first, overloads = self._plan, self._services.overloads
        is_routed = "routing" in first.changes
        if is_routed and overloads.rule_out(first):
            await self._replan({"routing"})
            is_routed = False
        call = await self._call_with_valid_thinking()
        if is_routed:
            overloads.note(first, call.is_overloaded)
        if call.is_overloaded and "routing" in self._plan.changes:
            await call.discard()
            await self._replan({"routing"})
            call = await self._call_with_valid_thinking()
            call.account.record.escalation = "overloaded"
        elif suspects := self._suspects(call):
            refused_model = self._plan.cache.forecast.model
            await call.discard()
            await self._replan(set(LEVERS))
            call = await self._call_with_valid_thinking()
            if call.succeeded:
                await self._withdraw(call, suspects, refused_model)
        will_be_repeated = call.is_overloaded or not 0 < call.status < 500
        if is_routed and will_be_repeated and "routing" not in self._plan.changes:
            overloads.failed_twice(first)
        if not call.succeeded:
            self._services.rewriter.went_unanswered(self._rewritten.new)
        return await call.deliver()

    async def _record_trim(self) -> None:
        context, trims = self._plan.context, self._services.trims
        if self._trimming and not await trims.append(
            context.prompt, self._trimming.trim, context.now
        ):
            self._trimming = None
            standing = await trims.read(context.prompt, context.now)
            barred: frozenset[Lever] = frozenset({"trimming"})
            self._plan = await planned(replace(context, trims=standing, barred=barred))

    def _suspects(self, call: Call) -> set[Lever]:
        """The new changes that could be behind a refusal."""
        changes = self._plan.changes
        if self._rewritten.new:
            changes.add("formats")
        if call.status in _MODEL_REFUSALS or self._failed_at_another_provider(call):
            return changes & {"routing"}
        if call.status not in _REFUSALS:
            return set()
        if b"cache_control" in call.error_text and changes & _MARKER_LEVERS:
            return changes & _MARKER_LEVERS
        if b"thinking" in call.error_text and "trimming" in changes:
            return {"trimming"}
        # A model is far likelier to be at fault, and the others get their turn if it was not.
        return {"routing"} if "routing" in changes else changes

    def _failed_at_another_provider(self, call: Call) -> bool:
        """Its outage or its bad key says nothing of the provider that the client asked for."""
        context, model = self._plan.context, self._plan.model
        requested = context.known(context.requested)
        is_another = bool(model and requested and model.provider != requested.provider)
        return is_another and not call.succeeded

    async def _replan(self, barred: set[Lever]) -> None:
        context = self._plan.context
        rewrites = self._rewritten.standing if "formats" in barred else context.rewrites
        now = self._services.clock()
        trims = context.trims[:-1] if self._trimming and "trimming" in barred else context.trims
        context = replace(context, rewrites=rewrites, trims=trims, now=now)
        again = await planned(replace(context, barred=frozenset({*barred, "trimming"})))
        self._plan = again if "trimming" in barred else replace(again, trimming=self._trimming)

    async def _withdraw(self, call: Call, blamed: set[Lever], refused_model: str) -> None:
        context, record = self._plan.context, call.account.record
        record.withdrawn = tuple(lever for lever in LEVERS if lever in blamed)
        for lever in record.withdrawn:
            model = refused_model if lever == "routing" else context.requested
            context.tenant.guard.refused(lever, model, context.now)
            self._services.monitor.lever_rested(lever, "refusal")
            log.warning("resting %s on %s: upstream refused it", lever, model)
        reason = "upstream refused the changed request and accepted this one"
        record.decisions += (Decision("recovery", "no new changes", reason),)
        # Whichever was to blame, the payloads have now been answered in their original form.
        if self._rewritten.new:
            await self._services.rewriter.withdraw(self._rewritten.new)
        if self._trimming:
            await self._services.trims.withdraw(context.prompt, self._trimming.trim)

    async def _call_with_valid_thinking(self) -> Call:
        context = self._plan.context
        call = await self._call()
        is_unbound = call.status == 400 and _BINDING_ERROR in call.error_text
        if not is_unbound or self._drop_block:
            return call
        if not can_drop_block(context.prompt, self._plan.model):
            return call
        self._drop_block = True
        second = await self._call()
        if second.status == 400:
            # The client may know how to recover from the first error, and cannot from ours.
            self._drop_block = False
            await second.discard()
            return call
        context.conversation.drop_block = True
        log.warning("conversation %s has lost earlier thinking", context.conversation.id)
        await call.discard()
        return second

    async def _call(self) -> Call:
        services, current = self._services, self._plan
        context = current.context
        # Before anything is awaited, or parallel requests would all find the gate open.
        leave_gate = self._leave_gate = services.gate.enter(current)
        drop_block = self._drop_block or context.trimmed.drop_block
        drop_block = drop_block and can_drop_block(context.prompt, current.model)
        rendered = partial(
            render,
            context.prompt,
            model=current.route.model,
            rewrites=context.edits,
            markers=current.cache.forecast.markers,
            drop_block=drop_block,
        )
        body = await offload_if(context.prompt.is_large, rendered)
        headers = without_controls(self._request.headers)
        if drop_block:
            headers = with_drop_block_beta(headers)
        # So that a retry does not go down the whole list of fallbacks again.
        if failed := [f for c in self._open if c.delivery for f in c.delivery.failures]:
            headers[SKIP_HEADER] = ",".join(failure.upstream.provider for failure in failed)
        sent = Request("POST", self._request.target, headers, body)

        is_fork = context.purpose.role == "fork"
        sighting = None if is_fork else await services.lookout.sight(context)
        account = PlannedAccount(current, sighting)
        account.record.dropped_thinking = drop_block and self._drop_block
        account.record.decisions += self._notes(account.record.dropped_thinking)
        states: dict[bytes, State] = {}

        def begun() -> None:
            states.update(services.memory.remember(context, account.receipt.message_id))
            if not is_fork:
                states.update(services.lookout.remember(context))
            leave_gate()

        async def closed() -> None:
            leave_gate()
            if states and account.receipt.first_call:
                states.update(services.memory.remember_call(context, account.receipt.first_call))
            if states and current.model:
                if not is_fork:
                    services.keepalives.follow(context, current.model.id, sent)
                if context.rules.observe:
                    await services.rehearsals.rehearse(context, account)
            kept = None if is_fork else context.conversation
            states.update(services.memory.snapshot(context.tenant, kept))
            self._reservation.settle(account.record)
            await services.ledger_writer.book(account, states)

        call = Call(account, services.clock, services.ledger_writer.note, closed, begun)
        self._open.append(call)
        services.witness.sends(call, sent)
        renames = current.route.model != context.prompt.model
        renames &= context.rules.routing.reply_model == "requested"
        name = context.prompt.model if renames else None
        await call.start(services.upstream, sent, name, peek="routing" in current.changes)
        if not call.succeeded:
            leave_gate()
        return call

    def _notes(self, drop_block: bool) -> tuple[Decision, ...]:
        notes = []
        new = list(self._rewritten.new.values())
        if new and "formats" not in self._plan.context.barred:
            saved = sum(rewrite.tokens_saved for rewrite in new)
            reason = f"about {saved} fewer o200k tokens, checked by decoding"
            notes.append(Decision("formats", ", ".join(r.format for r in new), reason))
        if drop_block:
            reason = "earlier thinking is bound to a different history"
            notes.append(Decision("recovery", "drop_block", reason))
        return tuple(notes)
