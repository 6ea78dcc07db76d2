"""Whether to trim now: repeats at once, and stale results in batches that are worth a rewrite."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from msgspec.structs import replace as amend

from proxy.ledger.record import Decision, Option, TrimEvent
from proxy.planning.caching import plan_cache
from proxy.planning.demand import Demand, facts_of
from proxy.planning.horizon import chance_of_needing
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan, Trimming
from proxy.planning.prices import usage_usd
from proxy.planning.situation import Situation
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

Planner = Callable[[Situation], Plan]
_Strategy = Literal["reference", "restore", "cold_cache", "payback", "budget"]


def plan_with_trims(situation: Situation, demand: Demand, planner: Planner) -> Plan:
    """The best plan, with the trim that it needs recorded before it is sent."""
    plan, prompt = planner(situation), situation.prompt
    orphans = [] if "trimming" in situation.barred else situation.trimmed.orphans
    anchor = (
        anchor_of(prompt, prompt.answers) if orphans or _is_allowed(situation, demand) else None
    )
    if anchor is None:
        return plan
    trim = Trim(prompt.answers, anchor)

    def step(before: Plan, trim: Trim, strategy: _Strategy, count: int) -> Plan:
        after = planner(replace(situation, trims=(*situation.trims, trim)))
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
        block.content and block.tokens * situation.scale >= situation.rules.trim.min_tokens
        for block in prompt.blocks_of_turn()
    )
    results = results_in(prompt) if wants_batch or has_large_result else []
    if situation.rules.trim.repeats and (pairs := repeats(situation, results)):
        trim = amend(trim, references=tuple(pairs))
        plan = step(plan, trim, "reference", len(pairs))
    stale = stale_results(plan.situation, demand.task, results) if wants_batch else []
    if batch := _batch(plan, trim, stale):
        strategy: _Strategy = "cold_cache" if _is_cold(plan) else "payback"
        return _better(
            plan, step(plan, batch, "budget" if _is_full(plan) else strategy, len(stale))
        )
    return plan


def overflow(situation: Situation) -> str | None:
    """The provider's own words for a prompt that only our trims keep within the window.

    A client compacts on the usage that it is told, so it would otherwise never know.
    """
    model = situation.known(situation.requested)
    if model is None or situation.purpose.role == "compaction" or not situation.trimmed.cuts:
        return None
    removed = sum(cut.rewrite.tokens_saved for cut in situation.trimmed.cuts)
    untrimmed = situation.prompt_tokens + round(removed * situation.scale)
    limit = round(model.window * MUST_COMPACT)
    return (
        f"prompt is too long: {untrimmed} tokens > {limit} maximum" if untrimmed > limit else None
    )


def _is_allowed(situation: Situation, demand: Demand) -> bool:
    policy, prompt, outline = situation.rules.trim, situation.prompt, situation.conversation.outline
    # An answer that was already given to these messages is signed over them as they were.
    is_repeat = outline is not None and outline.answers >= prompt.answers
    return (
        policy.enabled
        and situation.rules.rewrites
        and not (situation.rules.observe or prompt.thread or is_repeat)
        and prompt.newest_turn < len(prompt.sections)
        and situation.purpose.role in ("main", "subagent")
        and situation.known(situation.requested) is not None
        and situation.may_use("trimming")
        and holds(
            policy.when, facts_of(situation, demand.task.task_class or "code", typed_now(prompt))
        )
    )


def _is_cold(plan: Plan) -> bool:
    return plan.cache.forecast.hit < plan.situation.prompt.starts[FIRST_MESSAGE]


def _is_full(plan: Plan) -> bool:
    window = plan.model.window if plan.model else 0
    budget = min(plan.situation.rules.trim.budget_tokens or window, window)
    return plan.cache.usage.prompt >= budget * FULL


def _batch(plan: Plan, trim: Trim, stale: list[Result]) -> Trim | None:
    situation = plan.situation
    in_full = (r for r in stale if r.name not in situation.trimmed.references)
    tokens = sum(result.block.tokens for result in in_full) * situation.scale
    if not stale or tokens < plan.cache.usage.prompt * _SMALLEST_BATCH:
        return None
    if tokens < _SMALLEST_OPTIONAL_BATCH_TOKENS and not _is_full(plan):
        return None
    cleared = amend(trim, cleared=tuple(result.name for result in stale))
    return settling_thinking(situation.prompt, cleared, stale[0])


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
    situation, model, tokens = plan.situation, plan.model, plan.cache.usage.prompt
    assert model is not None
    others = [other for other in _models_in_play(situation) if other is not model]
    requests = min(situation.outlook.requests_left, _HORIZON_REQUESTS)
    removed = untrimmed.cache.usage.prompt - tokens
    write = write_price(model.prices_at(tokens), plan.cache.ttl)
    return {
        "this request": _usd(plan),
        "later reads": requests * tokens * _usual_read_price(plan),
        "catching up other models later": sum(
            chance_of_needing(situation, other)
            * usage_usd(other, plan_cache(situation, other).usage)
            for other in others
        ),
        "re-reads": _REREAD_SHARE * removed * write,
    }


def _models_in_play(situation: Situation) -> list[Model]:
    """Weakest first, ending with the requested one."""
    requested = situation.known(situation.requested)
    assert requested is not None
    names = map(situation.rules.tiers.__getitem__, TIERS) if situation.rules.routing.enabled else ()
    tiers = filter(None, map(situation.known, names))
    return [*(m for m in tiers if situation.rank(m) < situation.rank(requested)), requested]


def _usual_read_price(plan: Plan) -> float:
    situation, tokens = plan.situation, plan.cache.usage.prompt
    *weaker, requested = _models_in_play(situation)
    shares = [(m, situation.outlook.floor_share(situation.rank(m))) for m in weaker]
    shares.append((requested, 1 - sum(share for _, share in shares)))
    dearest = "cache_read" if plan.cache.forecast.markers else "input"
    return sum(share * float(getattr(model.prices_at(tokens), dearest)) for model, share in shares)


def _usd(plan: Plan) -> float:
    return usage_usd(plan.model, plan.cache.usage) if plan.model else 0.0
