"""The lever that lowers one turn's effort, with a message that keeps the cache and the thinking.

What it saves cannot be derived from usage, so it is only ever shown as an estimate.
"""

from proxy.ledger.record import Decision
from proxy.levers.routing import Routing
from proxy.planning.context import RequestContext, Restrictions
from proxy.planning.plan import Change, Plan
from proxy.planning.planner import Lever, Search
from proxy.prompt.efforts import (
    EFFORT_BETA,
    EFFORT_BETAS,
    EffortChange,
    anchor_at,
    has_new_input,
    inserted_level,
    is_lower,
    takes_effort_messages,
)
from proxy.prompt.variant import Edit, Variant
from routing_rules.vocabulary import Effort

LATE_BETA = "late-effort-beta"
"""The name of the cooldown that starts when adding the beta has cost a conversation its cache."""

_USD_PER_TASK: dict[str, float] = {"low": 0.11, "medium": 0.21, "high": 0.29}
"""Opus 5.5 on a subset of SWE-bench Pro, from Anthropic's cost guide."""


class LowerEffort(Lever):
    name = "effort"
    title = "Lower effort"
    remedy = "Its beta header cost a cache entry. To stop it, set `routing.lower_effort: false`."

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change | None:
        standing = _standing(context)
        if not _may_insert(context):
            return standing
        plan = search.plan_with(standing.edit) if standing else search.plan_with()
        if not (context.rules.rewrites and takes_effort_messages(context.prompt, plan.model)):
            return _restored(context) or standing
        # Some betas are part of the cache key, so ours is best added while nothing is cached.
        is_costly = context.tenant.breaker.is_cooling_down(LATE_BETA, "", context.now)
        has_beta = standing or context.caller.betas & EFFORT_BETAS
        if (wanted := _wanted(plan)) and (has_beta or plan.is_cold or not is_costly):
            return _with_level(context, *wanted) or standing
        is_likely = any(rule.effort for rule in context.rules.rules)
        is_likely |= is_costly and context.rules.routing.lower_effort
        if is_likely and plan.is_cold and not has_beta:
            return Change(self.name, _edit(context, ()), persists=True)
        return _restored(context) or standing

    def when_restricted(
        self, context: RequestContext, request: Variant, search: Search, why: Restrictions
    ) -> Change | None:
        """Recorded messages stay, and the next turn gets the client's level back."""
        if not context.efforts and {"withdrawn", "cooldown"} & set(why):
            return None
        may_restore = "withdrawn" not in why and _may_insert(context)
        return (_restored(context) if may_restore else None) or _standing(context)

    def is_suspect(self, status: int, error: bytes) -> bool:
        return any(word in error for word in (b"effort", b"output_config", b"anthropic-beta"))


def estimated_saving(output_usd: float, level: Effort, asked: Effort) -> float:
    """Only the output is scaled, so any tool rounds that were spared are left out."""
    return output_usd * (_USD_PER_TASK.get(asked, _USD_PER_TASK["high"]) / _USD_PER_TASK[level] - 1)


def _wanted(plan: Plan) -> tuple[Effort, str] | None:
    """A level below the client's for this turn, and why."""
    context, demand = plan.context, plan.demand
    last, own = context.conversation.last_prompt, context.effort_on(plan.model)
    # An answer that was already given to these messages is signed over them as they were.
    is_repeat = last is not None and last.answers >= context.prompt.answers
    if is_repeat or not demand.may_lower_effort or context.purpose.follows_parent:
        return None
    if context.purpose.role in ("compaction", "safety_check") or plan.route.rule == "pre-warm":
        return None
    wanted: tuple[Effort, str] | None = None
    if demand.task.effort:
        wanted = demand.task.effort, f"set by {demand.task.rule}"
    elif context.rules.routing.lower_effort and _stays_for_its_cache(plan):
        wanted = "low", "an easy turn that only a warm cache keeps on this model"
    return wanted if wanted and is_lower(wanted[0], own) else None


def _stays_for_its_cache(plan: Plan) -> bool:
    context, haiku = plan.context, plan.context.rules.tiers["haiku"]
    is_free_choice = plan.route.rule == plan.demand.task.rule and not plan.demand.exact
    could_go = any(o.name == haiku and not o.note for d in plan.route.reasons for o in d.options)
    is_above = plan.model is not None and context.rank(plan.model) > 0
    is_routing = context.rules.routing.enabled and not context.restrictions(Routing.name)
    return is_routing and is_free_choice and could_go and is_above and not plan.is_cold


def _may_insert(context: RequestContext) -> bool:
    """False inside a tool loop, and for a turn that has been sent before."""
    prompt, last = context.prompt, context.conversation.last_prompt
    is_decided = any(change.answers == prompt.answers for change in _recorded(context))
    if last and last.answers == prompt.answers and context.purpose.role != "compaction":
        is_decided |= context.extends_last and not context.raises_effort
    return not (is_decided or prompt.thread) and has_new_input(prompt, prompt.answers)


def _recorded(context: RequestContext) -> list[EffortChange]:
    """A turn that is sent again at a level of the client's choosing loses its message."""
    own = context.effort_on(context.known(context.requested))
    return [
        change
        for change in context.efforts
        if change.answers < context.prompt.answers
        or not (context.raises_effort or is_lower(own, change.level))
    ]


def _standing(context: RequestContext) -> Change | None:
    if not (context.efforts or context.conversation.adds_effort_beta):
        return None
    return Change(LowerEffort.name, _edit(context, ()), is_new=not context.efforts, persists=True)


def _restored(context: RequestContext) -> Change | None:
    if inserted_level(context.prompt, _recorded(context)) is None:
        return None
    own = context.effort_on(context.known(context.requested))
    return _with_level(context, own, "the client's own level again")


def _with_level(context: RequestContext, level: Effort, reason: str) -> Change | None:
    """None if that level is in force already."""
    prompt = context.prompt
    if inserted_level(prompt, _recorded(context)) == level:
        return None
    new = EffortChange(prompt.answers, anchor_at(prompt, prompt.answers), level)
    reasons = (Decision(LowerEffort.name, level, reason),)
    return Change(LowerEffort.name, _edit(context, (new,)), reasons, persists=True)


def _edit(context: RequestContext, new: tuple[EffortChange, ...]) -> Edit:
    betas = () if context.caller.betas & EFFORT_BETAS else (EFFORT_BETA,)
    return Edit(efforts=(*_recorded(context), *new), betas=betas)
