"""Bringing what is remembered up to date, as a request arrives, is sent, and is answered."""

from typing import Literal, get_args

from xxhash import xxh3_64_intdigest

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.planning.forks import marks_end, note_dropped_opening, opening_of
from proxy.planning.plan import Plan
from proxy.planning.state import Entry, Lease, PromptSummary, TurnStart, View
from proxy.planning.traffic_stats import Wait, gap_bucket, take_back
from proxy.prompt.clients import is_headless
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM
from proxy.prompt.turn import typed_before, typed_now
from routing_rules.vocabulary import TIERS

_ATTENDED_OPENING_TOKENS = 12_000
"""Interactive coding agents open with at least this much system prompt and tools."""
_ATTENDED_CLIENTS = ("claude-code", "opencode", "codex")
_HUMAN_PAUSE_SECONDS = 60
_MIN_TOKENS_TO_CALIBRATE = 500
_SCALE_STEP = 0.2


def note_arrival(context: RequestContext) -> None:
    conversation, tenant = context.conversation, context.tenant
    if conversation.outline is None:
        conversation.attended = _looks_attended(context)
        conversation.arm = _arm(context)
        _assume_history_is_warm(context)
    if context.purpose.role == "main":
        _settle_last_turn(context)
    if conversation.bet and context.extends_last:
        context.sharing.reused(tenant, conversation.bet)
    conversation.bet = b""
    if wait := conversation.waiting:
        gap = context.arrived - conversation.last_at
        conversation.waiting = None
        conversation.is_unstable = not context.extends_last and conversation.age == 1
        tenant.stats(conversation).waits[wait].close(conversation.age, gap, context.extends_last)
        if context.extends_last:
            conversation.gaps[wait][gap_bucket(gap)] += 1
        else:
            conversation.age = 0
        conversation.attended |= wait == "turn" and gap >= _HUMAN_PAUSE_SECONDS


def _settle_last_turn(context: RequestContext) -> None:
    """A turn that the next request leaves out was a fork, and what it taught is taken back."""
    conversation, tenant, prompt = context.conversation, context.tenant, context.prompt
    start = conversation.turn_start
    if start is None or context.extends_last:
        return
    if prompt.answers != start.outline.answers + 1 or not start.outline.is_prefix_of(prompt):
        return
    stats = tenant.stats(conversation)
    if conversation.waiting:
        stats.waits[conversation.waiting].cancel(conversation.age)
    stats.waits["turn"].reopen(start.age, start.pause)
    take_back(conversation.gaps["turn"], gap_bucket(start.pause))
    take_back(stats.floors, min(conversation.task.floor, len(TIERS) - 1))
    conversation.outline, conversation.task = start.outline, start.task
    conversation.model, conversation.age = start.model, start.age
    conversation.last_at, conversation.waiting = start.last_at, "turn"
    conversation.turn_start = None
    # The same opening again is a person who edits their prompt.
    if start.opening and start.opening != opening_of(typed_now(prompt), context.caller):
        note_dropped_opening(conversation, start.opening)


def note_sending(plan: Plan) -> Lease | None:
    """Returns the lease that this request ends, if there is one."""
    context = plan.context
    conversation = context.conversation
    if not context.extends_last and not conversation.bet and not context.prompt.thread:
        conversation.bet = context.sharing.offer(context.tenant, context.prompt, context.now)
    return conversation.leases.pop(plan.model.id, None) if plan.model else None


def note_reply_begun(plan: Plan, usage: Usage) -> None:
    context = plan.context
    prompt, conversation, tenant = context.prompt, context.conversation, context.tenant
    stats, last = tenant.stats(conversation), conversation.outline
    estimated = context.size_as_sent(len(prompt.blocks) - 1)
    role = context.purpose.role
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
        known = tenant.scales.get(plan.route.model, measured)
        tenant.scales[plan.route.model] = known + (measured - known) * _SCALE_STEP

    # If the person cancels a compaction, the conversation goes on from the request before it.
    if last is None or role != "compaction":
        conversation.outline = _outline(context, estimated, usage)
    conversation.requests += 1
    conversation.age += 1
    conversation.last_at = context.now
    conversation.model = plan.route.model
    conversation.task = plan.demand.task
    if plan.route.escalation and plan.model:
        conversation.task.floor = min(context.rank(plan.model), len(TIERS) - 1)
    conversation.ever_routed |= plan.is_routed
    conversation.ever_marked |= bool(plan.cache.placement.added)
    conversation.client_ever_marked |= bool(prompt.client_markers)


def _outline(context: RequestContext, estimated_tokens: int, usage: Usage) -> PromptSummary:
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
    prompt, conversation, tenant = context.prompt, context.conversation, context.tenant
    stats, last = tenant.stats(conversation), conversation.outline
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


def note_reply_ended(plan: Plan, wait: Wait, output_tokens: int, thinking_tokens: int) -> None:
    context = plan.context
    conversation = context.conversation
    if thinking_tokens or plan.is_routed:
        conversation.thinking[len(context.prompt.sections)] = (plan.route.model, thinking_tokens)
    role = context.purpose.role
    # A subagent's last wait never ends, and says nothing of how long a person takes.
    if role == "main" or (role == "subagent" and wait == "tool"):
        stats = context.tenant.stats(conversation)
        stats.output.add(output_tokens)
        stats.waits[wait].open(conversation.age)
        conversation.waiting = wait


def _arm(context: RequestContext) -> Literal["", "holdout", "treated"]:
    """Drawn once for a whole session, so that work cannot move between the arms."""
    share, caller = context.rules.holdout, context.caller
    if not share or context.rules.observe or caller.bypass:
        return ""
    session = caller.root_session
    draw = xxh3_64_intdigest(repr((caller.tenant, session or context.conversation.id)).encode())
    return "holdout" if draw / 2**64 < share else "treated"


def _looks_attended(context: RequestContext) -> bool:
    if context.purpose.role != "main" or is_headless(context.caller):
        return False
    if context.caller.client in _ATTENDED_CLIENTS:
        return True
    caches_itself = bool(context.prompt.client_markers)
    return caches_itself and context.prompt_tokens >= _ATTENDED_OPENING_TOKENS


def _assume_history_is_warm(context: RequestContext) -> None:
    """A caching client that joins mid-conversation has probably been using the provider's cache.

    Assuming otherwise would make a switch look free, and would flatter the savings.
    """
    prompt, markers = context.prompt, context.prompt.client_markers
    model = context.known(context.requested)
    if not model or prompt.is_opening or prompt.thread or not markers:
        return
    block, last = prompt.markable_at_or_before(prompt.previous_end), markers[-1]
    known = context.cache("client", model.id).forecast(prompt, markers, context.now)
    if block is None or last.block <= block or known.hit >= prompt.starts[FIRST_MESSAGE]:
        return
    tokens = round(prompt.sizes[block] * context.scale)
    if tokens >= model.min_cacheable:
        for view in get_args(View):
            key, expires = prompt.prefix_key(block), context.now + last.ttl
            entry = Entry(key, block, tokens, last.ttl, expires, context.arrived)
            context.cache(view, model.id).keep(entry)
