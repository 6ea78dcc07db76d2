"""The lever that trims tool results and inputs: repeats at once, and stale ones in batches."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from proxy.ledger.record import Decision, Option, TrimEvent
from proxy.planning.context import RequestContext, Restrictions
from proxy.planning.demand import Demand
from proxy.planning.facts import facts_of
from proxy.planning.horizon import chance_of_needing
from proxy.planning.lifetime import write_price
from proxy.planning.plan import Change, Plan
from proxy.planning.planner import Lever, Search
from proxy.planning.prices import usage_usd
from proxy.planning.stale import Stale, find_stale, repeats, with_thinking_removed
from proxy.prompt.prompt import Prompt
from proxy.prompt.trims import Trim, Trimmed, anchor_of, results_in
from proxy.prompt.turn import typed_now
from proxy.prompt.variant import NO_EDIT, Edit, Variant
from routing_rules.catalogue import Model
from routing_rules.matching import holds
from routing_rules.vocabulary import TIERS

FULL = 0.75
"""Of the window or the budget."""
MUST_COMPACT = 0.95

_SMALLEST_BATCH = 0.1
"""Of the prompt. Every batch costs the model its earlier thinking."""
_SMALLEST_FORCED_BATCH = 0.3
"""What stays is written again, so smaller batches at every crossing of a budget lose money."""
_SMALLEST_OPTIONAL_BATCH_TOKENS = 4000
_HORIZON_REQUESTS = 20
"""Gains further off are left out, since a later and larger batch would win them too."""
_LONG_TOKENS = 100_000
"""From this size, a batch does not wait for the current task or its tool loop to end."""
_ROUNDS_BETWEEN_LOOKS = 4
"""In a tool loop. Looking for a batch takes a pass over the whole history."""
_REREAD_SHARE = 0.1

_Strategy = Literal["reference", "restore", "cold_cache", "payback", "budget"]


class Trimming(Lever):
    name = "trimming"
    title = "Trimming"
    remedy = "To stop it, set `trim.enabled: false`."

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change:
        prompt = context.prompt
        may_trim = not context.recorded.trimmed.orphans and _is_allowed(context, search.demand)
        anchor = anchor_of(prompt, prompt.answers) if may_trim else None
        if anchor is None:
            return self.when_restricted(context, request, search, ())
        trim, best = Trim(prompt.answers, anchor), _standing(context, search)
        is_full = _is_full(best.plan)
        is_long = is_full or best.plan.usage.prompt >= _LONG_TOKENS
        is_due = is_long and prompt.answers % _ROUNDS_BETWEEN_LOOKS == 0
        wants_batch = search.demand.is_new_turn or best.plan.is_cold or is_full or is_due
        has_large_result = any(
            block.content and block.tokens * context.scale >= context.rules.trim.min_tokens
            for block in prompt.blocks_of_turn()
        )
        results = results_in(prompt) if wants_batch or has_large_result else ()
        if context.rules.trim.repeats and (pairs := repeats(context, results)):
            trim = replace(trim, references=tuple(pairs))
            best = _with_edit(search, best, _edit_with(context, trim), "reference", len(pairs))
        if not wants_batch:
            return best.change
        stale = find_stale(context, best.plan.variant.trimmed, search.demand.task, results, is_long)
        if not (batch := _batch(prompt, trim, stale)):
            return best.change
        size, edit = best.plan.usage.prompt, _edit_with(context, batch)
        removed = size - context.billed_tokens(edit.apply(request).content)
        if removed < max(size * _SMALLEST_BATCH, 0 if is_full else _SMALLEST_OPTIONAL_BATCH_TOKENS):
            return best.change
        strategy: _Strategy = "cold_cache" if best.plan.is_cold else "payback"
        if is_full and removed >= size * _SMALLEST_FORCED_BATCH:
            strategy = "budget"
        count = len({*batch.cleared, *batch.inputs})
        return _better(search, best, _with_edit(search, best, edit, strategy, count))

    def when_restricted(
        self, context: RequestContext, request: Variant, search: Search, why: Restrictions
    ) -> Change:
        """Recorded trims stand, and a reference whose target has gone is sent in full again."""
        prompt, standing = context.prompt, _standing(context, search)
        orphans = [] if "withdrawn" in why else context.recorded.trimmed.orphans
        anchor = anchor_of(prompt, prompt.answers) if orphans else None
        if anchor is None:
            return standing.change
        trim = Trim(prompt.answers, anchor, restored=tuple(result.name for result in orphans))
        trim = with_thinking_removed(prompt, trim, orphans[0].answer + 1) or trim
        edit = _edit_with(context, trim)
        return _with_edit(search, standing, edit, "restore", len(orphans)).change

    def is_suspect(self, status: int, error: bytes) -> bool:
        return b"thinking" in error


def overflow(plan: Plan) -> str | None:
    """The provider's own error for a prompt that only our trims keep within the window.

    A client compacts on the usage that it is told, so it would otherwise never know.
    """
    context, cuts = plan.context, plan.variant.trimmed.cuts
    model = context.known(context.requested) if cuts else None
    if model is None or context.purpose.role == "compaction":
        return None
    removed = sum(cut.rewrite.tokens_saved for cut in cuts)
    untrimmed = context.billed_tokens(plan.variant.content) + round(removed * context.scale)
    limit = round(model.window * MUST_COMPACT)
    return (
        f"prompt is too long: {untrimmed} tokens > {limit} maximum" if untrimmed > limit else None
    )


class _Candidate(NamedTuple):
    """A change, and the plan that it leads to."""

    change: Change
    plan: Plan


def _standing(context: RequestContext, search: Search) -> _Candidate:
    edit = Edit(trimmed=context.recorded.trimmed) if context.trims else NO_EDIT
    change = Change(Trimming.name, edit, is_new=False, persists=True)
    return _Candidate(change, search.plan_with(edit))


def _edit_with(context: RequestContext, trim: Trim) -> Edit:
    return Edit(trimmed=Trimmed(context.prompt, (*context.trims, trim)))


def _with_edit(
    search: Search, before: _Candidate, edit: Edit, strategy: _Strategy, results: int
) -> _Candidate:
    after = search.plan_with(edit)
    tokens = before.plan.usage.prompt - after.usage.prompt
    events = (
        *before.change.trims,
        TrimEvent(strategy, results, tokens, _usd(after) - _usd(before.plan)),
    )
    return _Candidate(Change(Trimming.name, edit, persists=True, trims=events), after)


def _is_allowed(context: RequestContext, demand: Demand) -> bool:
    policy, prompt, last = context.rules.trim, context.prompt, context.conversation.last_prompt
    # An answer that was already given to these messages is signed over them as they were.
    is_repeat = last is not None and last.answers >= prompt.answers
    return (
        policy.enabled
        and context.rules.rewrites
        and not (prompt.thread or is_repeat)
        and prompt.newest_turn < len(prompt.sections)
        and context.purpose.role in ("main", "subagent")
        and context.is_listed
        and holds(
            policy.when, facts_of(context, demand.task.task_class or "code", typed_now(prompt))
        )
    )


def _is_full(plan: Plan) -> bool:
    window = plan.model.window if plan.model else 0
    budget = min(plan.context.rules.trim.budget_tokens or window, window)
    return plan.usage.prompt >= budget * FULL


def _batch(prompt: Prompt, trim: Trim, stale: Stale) -> Trim | None:
    """The trim with all that is stale cleared too, if that is anything and can be done now."""
    cleared, inputs = (tuple(result.name for result in part) for part in stale)
    if not (cleared or inputs):
        return None
    batch = replace(trim, cleared=cleared, inputs=inputs)
    return with_thinking_removed(prompt, batch, stale.first_unbound_answer)


def _better(search: Search, kept: _Candidate, cleared: _Candidate) -> Change:
    options = tuple(
        Option(name, sum(terms.values()), terms)
        for name, each in (("keep", kept), ("clear", cleared))
        for terms in [_expected_terms(search, each.plan, kept.plan, cleared.plan)]
    )
    if cleared.change.trims[-1].strategy == "budget":
        chosen, choice, reason = cleared, "clear", f"the context is {FULL:.0%} full"
    elif min(options, key=lambda option: option.usd or 0.0).name == "clear":
        chosen, choice, reason = cleared, "clear", "the rewrite pays back"
    else:
        chosen, choice, reason = kept, "keep", "the rewrite would not pay back yet"
    return chosen.change._replace(reasons=(Decision(Trimming.name, choice, reason, options),))


def _expected_terms(search: Search, plan: Plan, kept: Plan, cleared: Plan) -> dict[str, float]:
    context, model, tokens = plan.context, plan.model, plan.usage.prompt
    assert model is not None
    others = [other for other in _models_in_play(context) if other is not model]
    requests = min(context.projection.requests_left, _HORIZON_REQUESTS)
    removed = kept.usage.prompt - tokens
    return {
        "this request": _usd(plan),
        "later reads": requests * tokens * _usual_read_price(plan),
        # What is kept now can still be cleared at the switch, when the cache is written anyway.
        "catching up other models later": sum(
            chance_of_needing(context, other)
            * min(_usd(search.on_model(each, other.id)) for each in (plan, cleared))
            for other in others
        ),
        "re-reads": _REREAD_SHARE * removed * write_price(model.prices_at(tokens), plan.ttl),
    }


def _models_in_play(context: RequestContext) -> list[Model]:
    """The models that later turns may use, weakest first and ending with the requested one."""
    requested = context.known(context.requested)
    assert requested is not None
    names = map(context.rules.tiers.__getitem__, TIERS) if context.rules.routing.enabled else ()
    tiers = filter(None, map(context.known, names))
    return [*(m for m in tiers if context.rank(m) < context.rank(requested)), requested]


def _usual_read_price(plan: Plan) -> float:
    context, tokens = plan.context, plan.usage.prompt
    *weaker, requested = _models_in_play(context)
    shares = [(m, context.projection.floor_share(context.rank(m))) for m in weaker]
    shares.append((requested, 1 - sum(share for _, share in shares)))
    price = "cache_read" if plan.variant.markers else "input"
    return sum(share * float(getattr(model.prices_at(tokens), price)) for model, share in shares)


def _usd(plan: Plan) -> float:
    return usage_usd(plan.model, plan.usage) if plan.model else 0.0
