"""Planning a request, and trying again when the gateway's own changes are not served."""

import logging
from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from proxy.gateway.admission import NotAdmittedError, thread_not_found
from proxy.gateway.effort_log import EffortLog
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.monitor import Monitor
from proxy.gateway.overload_tracker import OverloadTracker
from proxy.gateway.rewriter import Rewriter
from proxy.gateway.sender import ClientRequest, PlannedAttempt, PlanSender
from proxy.gateway.trim_log import TrimLog
from proxy.gateway.write_lock import CacheWriteLock
from proxy.http import Clock, Headers, Response, WholeResponse, error_body
from proxy.ledger.record import Decision
from proxy.levers import REGISTERED
from proxy.levers.effort import LowerEffort
from proxy.levers.routing import Routing
from proxy.levers.trimming import Trimming, overflow
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.plan import Change, Plan
from proxy.planning.planner import is_within_limit, plan
from proxy.prompt.render import can_drop_block

log = logging.getLogger(__name__)

_BINDING_ERROR = b"bound to a different conversation"
_THREAD_MISMATCH = b"thread_fingerprint_mismatch"
_REFUSALS = (400, 413, 422)
_MODEL_REFUSALS = (403, 404)


class RequestHandler:
    """Serves a request with as many attempts as it takes. It keeps no state for any one request."""

    def __init__(
        self,
        sender: PlanSender,
        rewriter: Rewriter,
        trims: TrimLog,
        efforts: EffortLog,
        write_lock: CacheWriteLock,
        hooks: CaptureHooks,
        monitor: Monitor,
        clock: Clock,
    ) -> None:
        self._sender, self._rewriter, self._trims = sender, rewriter, trims
        self._efforts, self._write_lock, self._hooks = efforts, write_lock, hooks
        self._monitor, self._clock = monitor, clock
        self._overloads = OverloadTracker()

    async def first_plan(self, context: RequestContext) -> Plan:
        first = await self._plan(context)
        is_out_of_date = await self._write_lock.wait_for_writer(first)
        return await self._plan(context) if is_out_of_date else first

    async def serve(self, client: ClientRequest, first: Plan) -> Response:
        if first.needs_drop_block:
            updates.note_drop_block(first.context.conversation)
        if problem := overflow(first):
            headers = Headers({"content-type": "application/json"})
            body = error_body("invalid_request_error", problem)
            raise NotAdmittedError(WholeResponse(400, headers, body))
        try:
            first = await self._with_effort_committed(await self._with_trim_committed(first))
            attempt = await self._send_with_retries(client, first)
            if not attempt.succeeded:
                self._rewriter.went_unanswered(first.context.rewrites.new)
            if _has_lost_its_model(attempt):
                raise NotAdmittedError(thread_not_found())
            return await attempt.deliver()
        except BaseException:
            for attempt in client.attempts:
                await attempt.abandon()
            raise

    async def _plan(self, context: RequestContext, decided: Collection[Change] = ()) -> Plan:
        while True:
            now = self._hooks.before_plan(context.at(self._clock()))
            is_large = context.prompt.is_large
            found = await offload_if(is_large, partial(plan, now, REGISTERED, decided))
            undecided = [one for one in REGISTERED if all(c.lever != one.name for c in decided)]
            # Other requests place their bets while a large one is planned in its thread.
            if not is_large or is_within_limit(found, undecided):
                return found

    async def _with_trim_committed(self, first: Plan) -> Plan:
        """Records whether the plan has a new trim, and plans again if the record says otherwise."""
        context, trim = first.context, first.new_trim
        standing = await self._trims.commit(context, trim)
        if standing == (*context.trims, *filter(None, [trim])):
            return first
        return await self._plan(
            replace(context, trims=standing, withdrawn=frozenset({Trimming.name}))
        )

    async def _with_effort_committed(self, first: Plan) -> Plan:
        """The same for a new effort message."""
        standing = await self._efforts.commit(first)
        if standing == first.variant.efforts:
            return first
        corrected = first._replace(context=replace(first.context, efforts=standing))
        return await self._without(corrected, LowerEffort.name)

    async def _send_with_retries(self, client: ClientRequest, first: Plan) -> PlannedAttempt:
        is_routed = Routing.name in first.new_changes
        if is_routed and self._overloads.rule_out(first):
            first, is_routed = await self._without(first, Routing.name), False
        attempt = await self._send(client, first)
        if is_routed:
            self._overloads.note(first, attempt.is_overloaded)
        if is_routed and (attempt.is_overloaded or attempt.account.is_declined):
            is_overloaded = attempt.is_overloaded
            await attempt.discard()
            attempt = await self._send(client, await self._without(first, Routing.name))
            attempt.account.record.escalation = "overloaded" if is_overloaded else "refused"
        elif suspects := _suspects(attempt):
            await attempt.discard()
            every_lever = frozenset(lever.name for lever in REGISTERED)
            unchanged = await self._plan(replace(first.context, withdrawn=every_lever))
            attempt = await self._send(client, unchanged)
            if attempt.succeeded:
                await self._withdraw(first, suspects, attempt)
        else:
            return attempt
        if is_routed and (attempt.is_overloaded or not 0 < attempt.status < 500):
            self._overloads.failed_twice(first)
        return attempt

    async def _without(self, earlier: Plan, lever: str) -> Plan:
        """Plans again without one lever, keeping what the others have put on record."""
        context = replace(earlier.context, withdrawn=earlier.context.withdrawn | {lever})
        # The reasons for a trim were priced on the earlier plan.
        kept = [c._replace(reasons=()) if c.lever == Trimming.name else c for c in earlier.changes]
        return await self._plan(context, [c for c in kept if c.persists and c.lever != lever])

    async def _send(self, client: ClientRequest, planned: Plan) -> PlannedAttempt:
        """Sends a plan, and again with `drop_block` if its thinking is bound to another history."""
        attempt, context = await self._sender.send(client, planned), planned.context
        is_unbound = attempt.status == 400 and _BINDING_ERROR in attempt.error_text
        if not is_unbound or planned.needs_drop_block:
            return attempt
        if not can_drop_block(context.prompt, planned.model):
            return attempt
        second = await self._sender.send(client, planned._replace(needs_drop_block=True))
        if second.status == 400:
            # The client may know how to recover from the first error, and cannot from ours.
            await second.discard()
            return attempt
        updates.note_drop_block(context.conversation)
        log.warning("conversation %s has lost earlier thinking", context.conversation.id)
        await attempt.discard()
        return second

    async def _withdraw(self, refused: Plan, blamed: list[Change], served: PlannedAttempt) -> None:
        context, record = refused.context, served.account.record
        record.withdrawn = tuple(change.lever for change in blamed)
        for change in blamed:
            model = updates.note_refusal(refused, change, record.at)
            self._monitor.lever_rested(change.lever, "refusal")
            log.warning("%s is in a cooldown on %s: upstream refused it", change.lever, model)
        reason = "upstream refused the changed request and accepted this one"
        record.decisions += (Decision("recovery", "no new changes", reason),)
        # Whichever was to blame, the blocks have now been answered in their original form.
        if context.rewrites.new:
            await self._rewriter.withdraw(context.rewrites.new)
        if trim := refused.new_trim:
            await self._trims.withdraw(context.prompt, trim)
        if effort := refused.new_effort:
            await self._efforts.withdraw(effort)


def _has_lost_its_model(attempt: PlannedAttempt) -> bool:
    """Whether upstream refuses a thread that we may have routed, and have no record of."""
    context = attempt.account.plan.context
    return _THREAD_MISMATCH in attempt.error_text and not context.answered_by


def _suspects(attempt: PlannedAttempt) -> list[Change]:
    """The new changes that could be behind an attempt's failure."""
    if attempt.succeeded:
        return []
    sent, status = attempt.account.plan, attempt.status
    changes = {lever: new for lever in REGISTERED if (new := sent.new_changes.get(lever.name))}
    of_model = [change for change in changes.values() if change.edit.model]
    # Another provider's outage or bad key says nothing of the one that the client asked for.
    requested = sent.context.known(sent.context.requested)
    is_elsewhere = sent.model and requested and sent.model.provider != requested.provider
    if status in _MODEL_REFUSALS or is_elsewhere:
        return of_model
    if status not in _REFUSALS:
        return []
    named = [c for lever, c in changes.items() if lever.is_suspect(status, attempt.error_text)]
    # A model is far likelier to be at fault, and the others get their turn if it was not.
    return named or of_model or list(changes.values())
