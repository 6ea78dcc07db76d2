"""Whether to trim now: repeats at once, and stale results in batches that are worth a rewrite."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from msgspec.structs import replace as amend

from proxy.ledger.record import Decision, Option, TrimEvent
from proxy.planning.caching import plan_cache
from proxy.planning.context import RequestContext
from proxy.planning.demand import Demand, facts_of
from proxy.planning.horizon import chance_of_needing
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan, Trimming
from proxy.planning.prices import usage_usd
from proxy.planning.stale import repeats, settling_thinking, stale_results
from proxy.prompt.prompt import FIRST_MESSAGE
from proxy.prompt.trims import Result, Trim, anchor_of, results_in
from proxy.prompt.turn import typed_now
from routing_rules.catalogue import Model
from routing_rules.matching import holds
from routing_rules.vocabulary import TIERS

FULL = 0.75
"""Of the window or the budget."""
MUST_COMPACT = 0.95

_SMALLEST_BATCH = 0.1
"""Of the prompt. Every batch costs the model its earlier thinking."""
_SMALLEST_OPTIONAL_BATCH_TOKENS = 4000
_HORIZON_REQUESTS = 40
"""Gains further off are left out, since a later and larger batch would win them too."""
_REREAD_SHARE = 0.1

Planner = Callable[[RequestContext], Plan]
_Strategy = Literal["reference", "restore", "cold_cache", "payback", "budget"]


def plan_with_trims(context: RequestContext, demand: Demand, planner: Planner) -> Plan:
    """The best plan, with the trim that it needs recorded before it is sent."""
    plan, prompt = planner(context), context.prompt
    orphans = [] if "trimming" in context.barred else context.trimmed.orphans
    anchor = anchor_of(prompt, prompt.answers) if orphans or _is_allowed(context, demand) else None
    if anchor is None:
        return plan
    trim = Trim(prompt.answers, anchor)

    def step(before: Plan, trim: Trim, strategy: _Strategy, count: int) -> Plan:
        after = planner(replace(context, trims=(*context.trims, trim)))
        tokens = before.cache.usage.prompt - after.cache.usage.prompt
        event = TrimEvent(strategy, count, tokens, _usd(after) - _usd(before))
        events = before.trimming.events if before.trimming else ()
        return replace(after, trimming=Trimming(trim, (*events, event)))

    if orphans:
        trim = amend(trim, restored=tuple(result.name for result in orphans))
        trim = settling_thinking(prompt, trim, orphans[0]) or trim
        return step(plan, trim, "restore", len(orphans))

    wants_batch = demand.is_new_turn or _is_cold(plan) or _is_full(plan)
    has_large_result = any(
        block.content and block.tokens * context.scale >= context.rules.trim.min_tokens
        for block in prompt.blocks_of_turn()
    )
    results = results_in(prompt) if wants_batch or has_large_result else []
    if context.rules.trim.repeats and (pairs := repeats(context, results)):
        trim = amend(trim, references=tuple(pairs))
        plan = step(plan, trim, "reference", len(pairs))
    stale = stale_results(plan.context, demand.task, results) if wants_batch else []
    if batch := _batch(plan, trim, stale):
        strategy: _Strategy = "cold_cache" if _is_cold(plan) else "payback"
        return _better(
            plan, step(plan, batch, "budget" if _is_full(plan) else strategy, len(stale))
        )
    return plan


def overflow(context: RequestContext) -> str | None:
    """The provider's own words for a prompt that only our trims keep within the window.

    A client compacts on the usage that it is told, so it would otherwise never know.
    """
    model = context.known(context.requested)
    if model is None or context.purpose.role == "compaction" or not context.trimmed.cuts:
        return None
    removed = sum(cut.rewrite.tokens_saved for cut in context.trimmed.cuts)
    untrimmed = context.prompt_tokens + round(removed * context.scale)
    limit = round(model.window * MUST_COMPACT)
    return (
        f"prompt is too long: {untrimmed} tokens > {limit} maximum" if untrimmed > limit else None
    )


def _is_allowed(context: RequestContext, demand: Demand) -> bool:
    policy, prompt, outline = context.rules.trim, context.prompt, context.conversation.outline
    # An answer that was already given to these messages is signed over them as they were.
    is_repeat = outline is not None and outline.answers >= prompt.answers
    return (
        policy.enabled
        and context.rules.rewrites
        and not (context.rules.observe or prompt.thread or is_repeat)
        and prompt.newest_turn < len(prompt.sections)
        and context.purpose.role in ("main", "subagent")
        and context.known(context.requested) is not None
        and context.may_use("trimming")
        and holds(
            policy.when, facts_of(context, demand.task.task_class or "code", typed_now(prompt))
        )
    )


def _is_cold(plan: Plan) -> bool:
    return plan.cache.forecast.hit < plan.context.prompt.starts[FIRST_MESSAGE]


def _is_full(plan: Plan) -> bool:
    window = plan.model.window if plan.model else 0
    budget = min(plan.context.rules.trim.budget_tokens or window, window)
    return plan.cache.usage.prompt >= budget * FULL


def _batch(plan: Plan, trim: Trim, stale: list[Result]) -> Trim | None:
    context = plan.context
    in_full = (r for r in stale if r.name not in context.trimmed.references)
    tokens = sum(result.block.tokens for result in in_full) * context.scale
    if not stale or tokens < plan.cache.usage.prompt * _SMALLEST_BATCH:
        return None
    if tokens < _SMALLEST_OPTIONAL_BATCH_TOKENS and not _is_full(plan):
        return None
    cleared = amend(trim, cleared=tuple(result.name for result in stale))
    return settling_thinking(context.prompt, cleared, stale[0])


def _better(kept: Plan, cleared: Plan) -> Plan:
    assert cleared.trimming is not None
    options = tuple(
        Option(name, sum(terms.values()), terms)
        for name, terms in (("keep", _terms(kept, kept)), ("clear", _terms(cleared, kept)))
    )
    is_full = cleared.trimming.events[-1].strategy == "budget"
    if is_full or min(options, key=lambda option: option.usd or 0.0).name == "clear":
        reason = f"the context is {FULL:.0%} full" if is_full else "the rewrite pays back"
        return replace(cleared, weighed_trim=Decision("trimming", "clear", reason, options))
    reason = "the rewrite would not pay back yet"
    return replace(kept, weighed_trim=Decision("trimming", "keep", reason, options))


def _terms(plan: Plan, untrimmed: Plan) -> dict[str, float]:
    context, model, tokens = plan.context, plan.model, plan.cache.usage.prompt
    assert model is not None
    others = [other for other in _models_in_play(context) if other is not model]
    requests = min(context.projection.requests_left, _HORIZON_REQUESTS)
    removed = untrimmed.cache.usage.prompt - tokens
    write = write_price(model.prices_at(tokens), plan.cache.ttl)
    return {
        "this request": _usd(plan),
        "later reads": requests * tokens * _usual_read_price(plan),
        "catching up other models later": sum(
            chance_of_needing(context, other) * usage_usd(other, plan_cache(context, other).usage)
            for other in others
        ),
        "re-reads": _REREAD_SHARE * removed * write,
    }


def _models_in_play(context: RequestContext) -> list[Model]:
    """Weakest first, ending with the requested one."""
    requested = context.known(context.requested)
    assert requested is not None
    names = map(context.rules.tiers.__getitem__, TIERS) if context.rules.routing.enabled else ()
    tiers = filter(None, map(context.known, names))
    return [*(m for m in tiers if context.rank(m) < context.rank(requested)), requested]


def _usual_read_price(plan: Plan) -> float:
    context, tokens = plan.context, plan.cache.usage.prompt
    *weaker, requested = _models_in_play(context)
    shares = [(m, context.projection.floor_share(context.rank(m))) for m in weaker]
    shares.append((requested, 1 - sum(share for _, share in shares)))
    dearest = "cache_read" if plan.cache.forecast.markers else "input"
    return sum(share * float(getattr(model.prices_at(tokens), dearest)) for model, share in shares)


def _usd(plan: Plan) -> float:
    return usage_usd(plan.model, plan.cache.usage) if plan.model else 0.0
