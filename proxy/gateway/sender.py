"""Sending one plan upstream, and what the gateway keeps from each phase of that attempt."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from proxy.accounting.account import PlannedAccount
from proxy.delivery import SKIP_HEADER
from proxy.gateway.admission import Reservation
from proxy.gateway.attempt import Attempt, AttemptCallbacks, MeteredUpstream, without_controls
from proxy.gateway.context_tracker import ContextTracker
from proxy.gateway.conversations import ConversationStore
from proxy.gateway.dry_run import DryRun
from proxy.gateway.effort_log import EffortLog
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.keepalives import KeepaliveScheduler
from proxy.gateway.write_lock import CacheWriteLock
from proxy.http import Headers, Request
from proxy.levers.routing import Routing
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.plan import Plan

PlannedAttempt = Attempt[PlannedAccount]


@dataclass(frozen=True, slots=True)
class ClientRequest:
    """One client request, and the attempts that have been made to serve it."""

    request: Request
    reservation: Reservation
    attempts: list[PlannedAttempt] = field(default_factory=list)


def with_betas(headers: Headers, added: Iterable[str]) -> Headers:
    own = headers.getall("anthropic-beta", [])
    if missing := [beta for beta in added if not any(beta in value for value in own)]:
        headers["anthropic-beta"] = ",".join([*own, *missing])
    return headers


class PlanSender(AttemptCallbacks[PlannedAccount]):
    """Makes an attempt of a plan, and follows it through its phases."""

    def __init__(
        self,
        metered: MeteredUpstream,
        conversations: ConversationStore,
        context_tracker: ContextTracker,
        keepalives: KeepaliveScheduler,
        efforts: EffortLog,
        write_lock: CacheWriteLock,
        hooks: CaptureHooks,
    ) -> None:
        self._metered, self._conversations = metered, conversations
        self._context_tracker, self._keepalives = context_tracker, keepalives
        self._efforts, self._write_lock, self._hooks = efforts, write_lock, hooks
        self._dry_run = DryRun()

    async def send(self, client: ClientRequest, plan: Plan) -> PlannedAttempt:
        # Before anything is awaited, or parallel requests would all find the lock and the loss
        # limit free.
        self._write_lock.acquire(plan)
        updates.place_bets(plan.context.tenant, plan.bets, plan.context.now)
        try:
            attempt = await self._attempt(client, plan)
        except BaseException:
            self._write_lock.release(plan)
            raise
        if not attempt.succeeded:
            self._write_lock.release(plan)
        return attempt

    def on_response_start(self, attempt: PlannedAttempt) -> None:
        plan, receipt = attempt.account.plan, attempt.account.receipt
        context = self._as_answered(attempt)
        attempt.states |= self._conversations.remember(context, receipt.message_id)
        # A request planned under another tenant did not see the choices that it would replace.
        if attempt.account.changes_choices and (
            context is plan.context or context.choices.for_task
        ):
            attempt.states |= self._conversations.save_choices(context)
        if context.purpose.role != "fork":
            attempt.states |= self._context_tracker.remember(context)
        self._write_lock.release(plan)

    async def on_completion(self, attempt: PlannedAttempt) -> None:
        plan, first_call = attempt.account.plan, attempt.account.receipt.first_call
        context, was_answered = plan.context, attempt.has_started_response
        own = None if context.purpose.role == "fork" else context.conversation
        self._write_lock.release(plan)
        updates.withdraw_bets(context.tenant, plan.bets, self._metered.clock())
        if effort := plan.newest_effort:
            attempt.states |= self._efforts.notes_of(effort, attempt.account.receipt.signature)
        if was_answered and first_call:
            attempt.states |= self._conversations.remember_call(context, first_call)
        if was_answered and plan.model:
            if own:
                self._keepalives.follow(context, plan.model.id, attempt.request)
            await self._dry_run.add_estimates(attempt.account)
        attempt.states |= self._conversations.snapshot(context.tenant, own)

    def _as_answered(self, attempt: PlannedAttempt) -> RequestContext:
        """Under the tenant that the reply has shown, where the caller's next request will look."""
        context, tenant = attempt.account.plan.context, attempt.account.record.tenant
        is_moved = context.caller.login and tenant != context.caller.tenant
        return self._conversations.move(context, tenant) if is_moved else context

    async def _attempt(self, client: ClientRequest, plan: Plan) -> PlannedAttempt:
        context, prompt = plan.context, plan.context.prompt
        variant = plan.as_sent()
        body = await offload_if(prompt.is_large, variant.body)
        headers = with_betas(without_controls(client.request.headers), variant.betas)
        # So that a retry does not go down the whole list of fallbacks again.
        if failed := [
            f for each in client.attempts if each.delivery for f in each.delivery.failures
        ]:
            headers[SKIP_HEADER] = ",".join(failure.upstream.provider for failure in failed)
        request = Request("POST", client.request.target, headers, body)

        is_fork = context.purpose.role == "fork"
        observer = None if is_fork else await self._context_tracker.observer_for(context)
        account = PlannedAccount(plan, observer)
        attempt = Attempt(self._metered, self, request, account, client.reservation)
        client.attempts.append(attempt)
        self._hooks.on_attempt(attempt)
        keeps_name = context.rules.routing.reply_model == "requested"
        name = prompt.model if keeps_name and plan.variant.model != prompt.model else None
        is_routed = Routing.name in plan.new_changes
        account.receipt.wants_signature = plan.newest_effort is not None
        # Another try on the requested model would go over a budget's cap.
        await attempt.start(name, is_routed, may_decline=is_routed and context.ceiling is None)
        return attempt
