"""The one writer of conversations, tenants and the shadow cache, in the order of the phases.

The planner and the accounts only read that state, and hand what they have worked out to here.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from itertools import chain
from typing import get_args

from msgspec import Struct

from proxy.ledger.record import Usage
from proxy.planning.arrival import holdout_arm, looks_attended, presumed_entry, traffic_kind
from proxy.planning.circuit_breaker import CacheFeature
from proxy.planning.context import RequestContext
from proxy.planning.context_history import ContextHistory
from proxy.planning.forks import marks_end, opening_of
from proxy.planning.loss_limit import Bet
from proxy.planning.plan import Change, Plan
from proxy.planning.shadow import CacheUse
from proxy.planning.state import (
    Conversation,
    Entry,
    Lease,
    PromptSummary,
    Tenant,
    Thread,
    TurnStart,
    View,
)
from proxy.planning.traffic_stats import Wait, gap_bucket, take_back
from proxy.prompt.efforts import contained_in
from proxy.prompt.prompt import SYSTEM
from proxy.prompt.turn import typed_before, typed_now
from routing_rules.catalogue import Model
from routing_rules.vocabulary import TIERS

_HUMAN_PAUSE_SECONDS = 60
_MIN_TOKENS_TO_CALIBRATE = 500
_SCALE_STEP = 0.2
_REVIVED_SECONDS = 60
_MAX_FORK_OPENINGS = 8
_EFFORTS_OF_OTHER_BRANCHES = 64

# Request


def note_arrival(context: RequestContext) -> None:
    conversation, tenant = context.conversation, context.tenant
    if conversation.last_prompt is None:
        conversation.attended, conversation.arm = looks_attended(context), holdout_arm(context)
        model = context.known(context.requested)
        if model and (entry := presumed_entry(context, model)):
            for view in get_args(View):
                context.cache(view, model.id, context.prompt.prefix_key).keep(copy(entry))
    conversation.kind = conversation.kind or traffic_kind(context)
    if context.purpose.role == "main":
        _undo_turn_if_dropped(context)
    extends = context.extends_last
    conversation.is_presumed_warm = extends and _revive_if_in_doubt(context)
    if conversation.reuse_guess and extends:
        context.prefixes.reused(tenant, conversation.reuse_guess)
    conversation.reuse_guess = b""
    if wait := conversation.waiting:
        gap = 0.0 if conversation.is_presumed_warm else context.arrived - conversation.last_at
        conversation.waiting = None
        conversation.is_unstable = not extends and conversation.age == 1
        tenant.stats(conversation).waits[wait].close(conversation.age, gap, extends)
        if extends:
            conversation.gaps[wait][gap_bucket(gap)] += 1
        else:
            conversation.age = 0
        conversation.attended |= wait == "turn" and gap >= _HUMAN_PAUSE_SECONDS


def _revive_if_in_doubt(context: RequestContext) -> bool:
    """A rewrite looks free on a cold cache, and usage could never show that it was not."""
    conversation, now = context.conversation, context.now
    if not context.tenant.clock_doubts:
        return False
    model = context.known(conversation.model)
    if not (model and any(e.expires <= now for e in conversation.entries_on(model.id)[-1:])):
        return False
    for by_model in conversation.cache_entries.values():
        for entry in chain.from_iterable(by_model.values()):
            if entry.expires > conversation.last_at:
                entry.expires = max(entry.expires, now + _REVIVED_SECONDS)
    return True


def _undo_turn_if_dropped(context: RequestContext) -> None:
    """A turn that the next request leaves out was a fork, and what it taught is taken back."""
    conversation, prompt = context.conversation, context.prompt
    start = conversation.turn_start
    if start is None or context.extends_last:
        return
    if prompt.answers != start.last_prompt.answers + 1 or not start.last_prompt.is_prefix_of(
        prompt
    ):
        return
    stats = context.tenant.stats(conversation)
    if conversation.waiting:
        stats.waits[conversation.waiting].cancel(conversation.age)
    stats.waits["turn"].reopen(start.age, start.pause)
    take_back(conversation.gaps["turn"], gap_bucket(start.pause))
    take_back(stats.floors, min(conversation.task.floor, len(TIERS) - 1))
    conversation.last_prompt, conversation.task = start.last_prompt, start.task
    conversation.model, conversation.age = start.model, start.age
    conversation.last_at, conversation.waiting = start.last_at, "turn"
    conversation.turn_start = None
    # The same opening again is a person who edits their prompt.
    if start.opening and start.opening != opening_of(typed_now(prompt), context.caller):
        counts = conversation.fork_openings
        counts[start.opening] = counts.pop(start.opening, 0) + 1
        while len(counts) > _MAX_FORK_OPENINGS:
            del counts[next(iter(counts))]


# Attempt


def place_bets(tenant: Tenant, bets: Iterable[Bet], now: float) -> None:
    for bet in bets:
        tenant.loss_limit.place(bet, now)


def withdraw_bets(tenant: Tenant, bets: Iterable[Bet], now: float) -> None:
    for bet in bets:
        tenant.loss_limit.withdraw(bet, now)


def note_attempt(plan: Plan) -> None:
    context, conversation = plan.context, plan.context.conversation
    if not (context.extends_last or conversation.reuse_guess or context.prompt.thread):
        guess = context.prefixes.offer(context.tenant, context.prompt, context.now)
        conversation.reuse_guess = guess
    # The lease itself stays until a reply begins, since this attempt may yet fail.
    if lease := conversation.leases.get(plan.model.id if plan.model else ""):
        lease.planned, lease.is_ended = 0, True


def note_drop_block(conversation: Conversation) -> None:
    """From now on, each of its requests tells upstream to drop thinking that no longer fits."""
    conversation.drop_block = True


def note_refusal(refused: Plan, change: Change, now: float) -> str:
    """Starts a cooldown for the change that was blamed. Returns the model that it holds for."""
    is_model = change.edit.model is not None
    model = refused.forecast.model if is_model else refused.context.requested
    refused.context.tenant.breaker.note_refusal(None if is_model else change.lever, model, now)
    return model


# Response start


def note_cache_use(
    context: RequestContext, uses: Iterable[CacheUse], trim_scale: float, now: float
) -> None:
    used: dict[tuple[View, str], list[Entry]] = {}
    for cache, forecast, sizes in uses:
        entries = used.setdefault((cache.view, cache.model), [])
        entries += [e for e in cache.record(forecast, sizes, context.now, now) if e not in entries]
    for (view, model), entries in used.items():
        context.conversation.cache_entries.setdefault(view, {})[model] = entries
    context.conversation.trim_scale = trim_scale


def renew_lease(context: RequestContext, model: Model, usage: Usage | None) -> None:
    """Replaces the model's lease. `usage` is None if the reply says nothing of its cache."""
    conversation, now = context.conversation, context.now
    conversation.leases.pop(model.id, None)
    entries = conversation.entries_on(model.id)
    cached = usage.cache_read + usage.cache_write if usage else 0
    if usage and cached and entries and model.keepalive and not conversation.is_unstable:
        is_hour = context.prompt.caches_for_an_hour
        lease = Lease(cached, usage.input, entries[-1].ttl, now, now, is_clients_hour=is_hour)
        conversation.leases[model.id] = lease


def note_response_start(plan: Plan, usage: Usage) -> None:
    context, model, estimated = plan.context, plan.variant.model, plan.variant.content.tokens
    prompt, conversation, tenant = context.prompt, context.conversation, context.tenant
    stats, last, role = tenant.stats(conversation), conversation.last_prompt, context.purpose.role
    if role == "fork":
        stats.forks.total += 1
    elif last and context.extends_last:
        stats.growth.add(max(0, estimated - last.estimated_tokens) * context.scale)
    if role == "compaction":
        stats.compactions.total += 1
    if plan.demand.is_new_turn and role == "main":
        _note_new_turn(plan)
    if plan.model and estimated >= _MIN_TOKENS_TO_CALIBRATE and prompt.thread != "continue":
        measured = usage.prompt / estimated
        known = tenant.scales.get(model, measured)
        tenant.scales[model] = known + (measured - known) * _SCALE_STEP

    # If the person cancels a compaction, the conversation goes on from the request before it.
    if last is None or role != "compaction":
        conversation.last_prompt = _summary(context, estimated, usage)
        conversation.workload = context.workload
    conversation.requests += 1
    conversation.age += 1
    conversation.last_at, conversation.model, conversation.task = (
        context.now,
        model,
        plan.demand.task,
    )
    if plan.route.escalation and plan.model:
        conversation.task.floor = min(context.rank(plan.model), len(TIERS) - 1)
    if plan.demand.choices:
        overwrite(context.choices, plan.demand.choices)
    if plan.variant.efforts or conversation.efforts:
        here = set(contained_in(prompt, conversation.efforts))
        elsewhere = [change for change in conversation.efforts if change not in here]
        conversation.efforts = [*elsewhere[-_EFFORTS_OF_OTHER_BRANCHES:], *plan.variant.efforts]
    conversation.adds_effort_beta |= bool(plan.variant.betas)
    conversation.ever_routed |= plan.is_routed
    conversation.ever_marked |= len(plan.variant.markers) > len(prompt.client_markers)
    conversation.client_ever_marked |= bool(prompt.client_markers)


def note_expiry(tenant: Tenant, was_on_time: bool) -> None:
    tenant.clock_doubts = 0.0 if was_on_time else tenant.clock_doubts + 1


def note_feature_worked(tenant: Tenant, feature: CacheFeature, model: str) -> None:
    tenant.breaker.note_success(feature, model)


def note_feature_failed(
    tenant: Tenant, feature: CacheFeature, model: str, now: float, is_sure: bool = False
) -> bool:
    """True if it starts a cooldown. `is_sure` rules out an eviction as the cause."""
    return tenant.breaker.note_failure(feature, model, now, is_sure)


def start_cooldown(tenant: Tenant, name: str, until: float) -> None:
    """One that holds for every model."""
    extend_cooldowns(tenant, {f"{name} ": until})


def note_history(conversation: Conversation, history: ContextHistory) -> None:
    conversation.history = history


def note_tenant(conversation: Conversation, tenant: str, lane: str) -> None:
    conversation.history.tenant, conversation.lane = tenant, lane


def note_messages_key(conversation: Conversation, messages_key: bytes) -> None:
    conversation.messages_key = messages_key


def _summary(context: RequestContext, estimated_tokens: int, usage: Usage) -> PromptSummary:
    prompt = context.prompt
    end = prompt.markable_at_or_before(len(prompt.blocks) - 1) or 0
    return PromptSummary(
        end_block=end,
        end_key=prompt.prefix_key(end),
        fingerprints=prompt.fingerprints,
        system_digests=prompt.sections[SYSTEM].digests,
        settings=prompt.settings_digests,
        betas=tuple(sorted(context.caller.betas)),
        answers=prompt.answers,
        estimated_tokens=estimated_tokens,
        billed_tokens=usage.prompt,
        requested=prompt.model,
        marks_end=marks_end(prompt),
    )


def _note_new_turn(plan: Plan) -> None:
    context = plan.context
    prompt, conversation = context.prompt, context.conversation
    stats, last = context.tenant.stats(conversation), conversation.last_prompt
    stats.floors[min(plan.demand.task.floor, len(TIERS) - 1)] += 1
    stats.forks.add(0)
    stats.compactions.add(0)
    if last is None or not context.extends_last:
        conversation.turn_start = None
    elif prompt.answers > last.answers:
        if conversation.fork_openings:
            # The turn before this one has been kept, so turns that open as it did are no forks.
            kept = opening_of(next(typed_before(prompt), ""), context.caller)
            conversation.fork_openings.pop(kept, None)
        conversation.turn_start = TurnStart(
            last,
            conversation.task,
            conversation.model,
            conversation.age,
            conversation.last_at,
            pause=context.arrived - conversation.last_at,
            opening=opening_of(typed_now(prompt), context.caller),
        )


# Completion


def note_savings(
    tenant: Tenant,
    traffic: str,
    savings: Mapping[str, float],
    baseline_usd: float = 0.0,
    is_first: bool = False,
) -> None:
    tenant.loss_limit.settle(traffic, savings, baseline_usd, is_first)


def note_way_back(conversation: Conversation, bet: Bet | None, shared_tokens: int) -> None:
    conversation.way_back, conversation.shared_tokens = bet, shared_tokens


def note_stop(tenant: Tenant, traffic: str, lever: str, now: float) -> bool:
    """The loss limit has held a lever back. True if that is to be logged."""
    return tenant.loss_limit.note_stop(traffic, lever, now)


def note_unforeseen_loss(context: RequestContext, lever: str, now: float) -> None:
    context.tenant.breaker.note_loss(lever, context.requested, now)


def note_keepalive_counts(conversation: Conversation, counts: Mapping[str, int]) -> None:
    conversation.leases = {m: lease for m, lease in conversation.leases.items() if m in counts}
    for model, lease in conversation.leases.items():
        lease.planned = counts[model]


def note_completion(plan: Plan, wait: Wait, output_tokens: int, thinking_tokens: int) -> None:
    context = plan.context
    conversation, role = context.conversation, context.purpose.role
    if thinking_tokens or plan.is_routed:
        conversation.thinking[len(context.prompt.sections)] = (plan.variant.model, thinking_tokens)
    # A subagent's last wait never ends, and says nothing of how long a person takes.
    if role == "main" or (role == "subagent" and wait == "tool"):
        stats = context.tenant.stats(conversation)
        stats.output.add(output_tokens)
        stats.waits[wait].open(conversation.age)
        conversation.waiting = wait


def note_thread(
    context: RequestContext, open_calls: Mapping[str, str], tokens_saved: Mapping[str, int]
) -> None:
    answers = context.thread.answers + context.prompt.answers + 1
    held = Thread(dict(open_calls), dict(tokens_saved), answers)
    context.conversation.thread = held if context.prompt.thread else None


def note_save(conversation: Conversation) -> None:
    conversation.saves += 1


# Between requests


def note_keepalive_sent(lease: Lease, now: float) -> None:
    lease.planned, lease.sent, lease.renewed_at = lease.planned - 1, lease.sent + 1, now


def note_keepalive_cost(lease: Lease, usd: float) -> None:
    lease.spent_usd += usd


def renew_entries(entries: Iterable[Entry], at: float) -> None:
    for entry in entries:
        if entry.expires > at:
            entry.expires = max(entry.expires, at + entry.ttl)


def stop_keepalives(lease: Lease) -> None:
    lease.planned = 0


def extend_cooldowns(tenant: Tenant, others: Mapping[str, float]) -> None:
    """Takes on the cooldowns that another process has started."""
    own = tenant.breaker.cooldown_until
    for name, until in others.items():
        own[name] = max(until, own.get(name, until))


def copy_scale(tenant: Tenant, models: Iterable[str], scale: float) -> None:
    """For a dry run, which has no reported usage of its own to learn from."""
    tenant.scales = dict.fromkeys(models, scale)


def adopt(ours: Conversation, later: Conversation) -> None:
    """Takes over another process's copy. In place, because requests and keep-alives hold ours."""
    for model, lease in later.leases.items():
        if (own := ours.leases.get(model)) and own.used_at == lease.used_at:
            if own.sent <= lease.sent:
                overwrite(own, lease)
            later.leases[model] = own
    overwrite(ours, later)


def overwrite(target: Struct, source: Struct) -> None:
    for name in target.__struct_fields__:
        setattr(target, name, getattr(source, name))
