"""The lever that chooses which model serves a request."""

from typing import NamedTuple

from msgspec.structs import replace
from propcache import cached_property

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.candidates import Candidates, candidates, tier_models
from proxy.planning.context import AS_REQUESTED, Ceiling, RequestContext, Restrictions
from proxy.planning.demand import Escalation
from proxy.planning.horizon import Prospect, compaction_models, expected_terms
from proxy.planning.person import KEEPING_RULES
from proxy.planning.plan import Change, Plan
from proxy.planning.planner import Lever, Search
from proxy.planning.prices import usage_usd
from proxy.planning.switches import is_bet, is_for_whole_job, way_back_usd
from proxy.prompt.turn import in_tool_loop
from proxy.prompt.variant import Edit, Variant
from routing_rules.catalogue import Model
from routing_rules.vocabulary import AUTO, CLASS_RULES, PROMOTED, TIERS

PINS = (*TIERS, "requested")

_RULE_FOR_RESTRICTION = {
    "bypass": ("bypass", "the request asks for no changes"),
    "holdout": ("holdout", "this conversation goes through unchanged, for comparison"),
    "withdrawn": ("fallback", "upstream did not serve the changed request"),
}


class Routing(Lever):
    name = "routing"
    title = "Routing"
    remedy = (
        "Switches cost more in cache writes than the cheaper models saved. Raise"
        " `routing.confidence.haiku`, or use the `lossless` preset."
    )
    cache_view = "actual"

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change:
        return self.when_restricted(context, request, search, ())

    def when_restricted(
        self, context: RequestContext, request: Variant, search: Search, why: Restrictions
    ) -> Change:
        """A thread and a tool loop keep their model, and a budget's cap holds, even so."""
        requested = context.known(context.requested)
        is_thread = context.prompt.thread == "continue"
        if is_thread:
            model = context.answered_by or context.requested
            route = _Route(model, "thread", "a server-held thread keeps its model")
        elif requested and (requested.rank is not None or requested.id in tier_models(context)):
            route = _Router(context, request, search, why, requested).route()
        else:
            reason = "the catalogue does not rank this model"
            route = _Route(context.requested, "unknown-model", reason)
        return Change(
            self.name,
            Edit(model=route.model),
            (Decision(self.name, route.model, route.reason, route.options),),
            is_new=route.model != context.requested and not is_thread,
            rule=route.rule,
            escalation=route.escalation,
        )

    def stake(self, changed: Plan, unchanged: Plan) -> float:
        if not is_bet(changed):
            return 0.0
        way_back = way_back_usd(changed, changed.usage, unchanged.usage)
        return _usd(changed) + way_back - _usd(unchanged)

    def starts_afresh(self, changed: Plan) -> bool:
        """A whole job's tier is given up only once a forecast has been wrong."""
        context = changed.context
        if changed.model is context.known(context.answered_by) or not is_bet(changed):
            return False
        was_misled = context.tenant.breaker.has_cooled_down(self.name, context.requested)
        return was_misled or not is_for_whole_job(changed)

    def most_at_stake(self, plan: Plan) -> float:
        return _usd(plan) + way_back_usd(plan, Usage(), Usage(cache_write_5m=plan.usage.prompt))


def _usd(plan: Plan) -> float:
    return usage_usd(plan.model, plan.usage) if plan.model else 0.0


class _Route(NamedTuple):
    model: str
    rule: str
    reason: str
    options: tuple[Option, ...] = ()
    escalation: Escalation = ""


class _Floor(NamedTuple):
    """The lowest tier that may serve a request. If `exact`, no other is considered."""

    rank: int
    exact: bool
    rule: str
    reason: str
    escalation: Escalation = ""


class _Router:
    """The choice of model for one request whose own model has a tier."""

    def __init__(
        self,
        context: RequestContext,
        request: Variant,
        search: Search,
        why: Restrictions,
        requested: Model,
    ) -> None:
        self._context, self._request, self._search, self._why = context, request, search, why
        self._requested = requested
        # An answer that we have no record of is taken to be the requested model's.
        self._current = context.known(context.answered_by) or requested

    def route(self) -> _Route:
        context = self._context
        if reason := self._not_routed_because():
            route = self._unrouted(*reason)
        elif context.purpose.role == "compaction":
            route = self._for_compaction()
        elif context.purpose.follows_parent and not context.caller.pin:
            route = self._for_fork()
        else:
            route = self._for_task()
        route = self._capped(route, context.ceiling) if context.ceiling else route
        if self._search.demand.is_new_turn and context.purpose.role == "main" and not self._why:
            return route._replace(options=self._with_other_tiers(route))
        return route

    def _with_other_tiers(self, route: _Route) -> tuple[Option, ...]:
        """Every tier that was not weighed, with what this request alone would cost on it."""
        weighed = {option.name for option in route.options}
        usable, ruled_out = self._candidates
        others = [
            Option(model.id, usd, {"this request": usd}, "this request only")
            for model in usable
            if model.id not in weighed
            for usd in [usage_usd(model, self._plan_on(model).usage)]
        ]
        return (*route.options, *(o for o in ruled_out if o.name not in weighed), *others)

    @cached_property
    def _candidates(self) -> Candidates:
        tokens = self._context.billed_tokens(self._request.content)
        task = self._search.demand.task
        return candidates(self._context, self._requested, tokens, task.floor if task.choice else 0)

    @property
    def _may_move_down(self) -> bool:
        """At a new turn, or when the person interrupts one to choose a tier."""
        demand = self._search.demand
        before = self._context.conversation.task.choice
        return demand.is_new_turn or demand.task.choice not in (None, before)

    @property
    def _has_named_tier(self) -> bool:
        """Whether a rule or a workload's measurements name the tier, and not the prompt's words."""
        name = self._search.demand.task.rule
        return name == PROMOTED or any(r.name == name and r.tier for r in self._context.rules.rules)

    def _name(self, model: Model) -> str:
        """The requested model keeps the client's spelling."""
        return self._context.requested if model is self._requested else model.id

    def _plan_on(self, model: Model) -> Plan:
        return self._search.plan_with(Edit(model=self._name(model)))

    def _not_routed_because(self) -> tuple[str, str] | None:
        context, why, is_new_turn = self._context, self._why, self._search.demand.is_new_turn
        if why and why[0] in _RULE_FOR_RESTRICTION:
            return _RULE_FOR_RESTRICTION[why[0]]
        if reason := _stays_for_its_role(context):
            return context.purpose.role.replace("_", "-"), reason
        if "observe" in why:
            return "observe", "the rules make no changes"
        if context.caller.pin or self._search.demand.task.choice:
            return None
        if not (context.rules.routing.enabled or self._search.demand.task.rule == PROMOTED):
            return "routing-off", "the rules do not route"
        if context.prompt.thread and not self._has_named_tier:
            return "thread", "a server-held thread cannot change its model later"
        if is_new_turn and context.prompt.setting("max_tokens") == 0:
            return "pre-warm", "the client is warming this model's cache"
        if _has_unread_blocks(context):
            return "unread", "part of the newest turn could not be read"
        if "cooldown" in why or "limit" in why:
            return "resting", "routing has reached its loss limit on this traffic"
        return None

    def _unrouted(self, rule: str, reason: str) -> _Route:
        context = self._context
        # `auto` may have taken a loop above the model that it stands for, and it finishes there.
        stays = (
            context.prompt.model.lower() == AUTO
            and rule in ("bypass", "observe", "routing-off", "unread", "resting")
            and context.rank(self._current) > context.rank(self._requested)
            and in_tool_loop(context.prompt)
        )
        return _Route(self._current.id if stays else context.requested, rule, reason)

    def _for_task(self) -> _Route:
        """Of the models at or above the floor, the cheapest over the rest of the conversation."""
        rank, is_new_turn = self._context.rank, self._may_move_down
        if self._current is self._requested and not (is_new_turn or self._search.demand.escalation):
            # Most requests: a tool loop that stays, so no other model has to be checked.
            floor = self._floor(own := rank(self._current), own)
            if floor.rank in (own, AS_REQUESTED):
                return _Route(self._context.requested, floor.rule, floor.reason)
        usable, ruled_out = self._candidates
        floor = self._floor(rank(self._current), rank(usable[-1]))
        allowed = [model for model in usable if rank(model) >= floor.rank] or usable[-1:]
        if floor.rank == AS_REQUESTED:
            allowed = [self._requested]
        elif not is_new_turn and self._current in allowed:
            allowed = [self._current]

        chosen, reason = allowed[0], floor.reason
        options = list(ruled_out) if is_new_turn else []
        if len(allowed) > 1 and not floor.exact:
            priced = self._priced()
            chosen = min(allowed, key=lambda model: priced[model.id].usd or 0.0)
            reason += ", then the cheapest over the expected rest of the conversation"
            options += [
                priced[m.id] if m in allowed else replace(priced[m.id], note="below the floor")
                for m in usable
            ]
        return _Route(self._name(chosen), floor.rule, reason, tuple(options), floor.escalation)

    def _floor(self, current: int, highest: int) -> _Floor:
        demand, pin = self._search.demand, self._context.caller.pin
        task = demand.task
        if task.choice:
            floor = _Floor(task.floor, True, task.rule, "the person chose the tier")
        elif pin:
            floor = _Floor(PINS.index(pin), True, "pin", "the request pins its tier")
        else:
            reason = (
                f"{'exactly' if demand.exact else 'at least'} {PINS[task.floor]}, by {task.rule}"
            )
            floor = _Floor(task.floor, demand.exact, task.rule or "continuing", reason)
        is_fixed = pin or task.choice
        if demand.escalation and not is_fixed and floor.rank <= current < highest:
            reason = f"a tier up, on {demand.escalation.replace('_', ' ')}"
            exact = floor.exact or not demand.is_new_turn
            return _Floor(current + 1, exact, "escalation", reason, demand.escalation)
        if demand.escalation and task.rule == "correction" and current < highest and not is_fixed:
            return floor._replace(escalation=demand.escalation)
        if not self._may_move_down and floor.rank <= current:
            reason = "the model does not move down inside a turn"
            return floor._replace(rank=current, exact=True, reason=reason)
        if demand.escalation and not task.choice and floor.rank < current:
            return floor._replace(rank=current, reason="no step down after a failed attempt")
        return floor

    def _priced(self) -> dict[str, Option]:
        tokens = self._context.billed_tokens(self._request.content)
        prospects = [
            Prospect(model, plan.usage, plan.ttl if model.cache_markers else 0)
            for model in self._candidates.usable
            for plan in [self._plan_on(model)]
        ]
        expected = expected_terms(self._context, prospects, tokens)
        return {
            each.model.id: Option(each.model.id, sum(terms.values()), terms)
            for each, terms in zip(prospects, expected, strict=True)
        }

    def _for_fork(self) -> _Route:
        """The model with the longest cached prefix, or else the one that the conversation is on."""
        context, usable = self._context, self._candidates.usable
        current = context.known(context.conversation.model) or self._requested
        chosen = max(usable, key=lambda m: (self._plan_on(m).forecast.hit, m is current))
        reason = "a fork goes to the model that has its conversation cached"
        if self._plan_on(chosen).is_cold:
            as_able = (model for model in usable if context.rank(model) >= context.rank(current))
            chosen, reason = (
                next(as_able, self._requested),
                "a fork goes to its conversation's model",
            )
        return _Route(self._name(chosen), "fork", reason)

    def _for_compaction(self) -> _Route:
        """Prices the prompt alone, so that a warm model beats a cheaper one that is cold."""
        task, pin = self._context.conversation.task, self._context.caller.pin
        # A pin or a rule of the user's own says which models may see this conversation's work.
        is_users = task.rule not in (*CLASS_RULES.values(), *KEEPING_RULES)
        by_user = PINS.index(pin) if pin else task.floor if is_users else 0
        allowed = compaction_models(self._context, self._candidates.usable, by_user)
        costs = {model.id: usage_usd(model, self._plan_on(model).usage) for model in allowed}
        chosen = min(allowed, key=lambda model: costs[model.id])
        options = tuple(Option(name, usd, {"this request": usd}) for name, usd in costs.items())
        reason = "the cheapest model from sonnet up, given what each has cached"
        return _Route(self._name(chosen), "compaction", reason, options)

    def _capped(self, route: _Route, ceiling: Ceiling) -> _Route:
        """A budget's cap overrides what the client and the rules prefer, but never what is safe."""
        context, chosen = self._context, self._context.known(route.model)
        if (
            chosen is None
            or "withdrawn" in self._why
            or context.purpose.role in ("safety_check", "compaction")
            or _has_unread_blocks(context)
        ):
            return route
        highest = ceiling.rank
        if in_tool_loop(context.prompt) and not context.prompt.is_opening:
            highest = max(highest, context.rank(self._current))
        if context.rank(chosen) <= highest:
            return route
        usable, ruled_out = self._candidates
        within = [model for model in usable if context.rank(model) <= highest]
        reason = f"the budget {ceiling.budget} caps the tier at {TIERS[ceiling.rank]}"
        if not within:
            reason += ", and this is the lowest model that accepts the request"
        model = within[-1] if within else usable[0]
        return _Route(self._name(model), "budget", reason, tuple(ruled_out))


def _stays_for_its_role(context: RequestContext) -> str | None:
    if context.purpose.role == "safety_check":
        return "this kind of call is never routed"
    if context.purpose.role != "compaction":
        return None
    if context.rules.routing.compaction == "requested":
        return "the rules keep compaction on the requested model"
    is_known = context.conversation.last_prompt is not None
    return None if is_known else "it does not extend a known conversation"


def _has_unread_blocks(context: RequestContext) -> bool:
    return any(block.kind == "opaque" for block in context.prompt.blocks_of_turn())
