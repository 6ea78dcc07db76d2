"""Which model serves a request."""

from typing import NamedTuple

from proxy.ledger.record import Decision, Option
from proxy.planning.caching import plan_cache
from proxy.planning.context import AS_REQUESTED, Ceiling, RequestContext
from proxy.planning.demand import Demand, Escalation
from proxy.planning.horizon import Prospect, compaction_models, expected_terms
from proxy.planning.prices import usage_usd
from proxy.prompt.needs import needs_of
from proxy.prompt.prompt import FIRST_MESSAGE
from proxy.prompt.turn import in_tool_loop
from routing_rules.catalogue import Model
from routing_rules.compatibility import Needs, refusal
from routing_rules.vocabulary import AUTO, CLASS_RULES, TIERS

PINS = (*TIERS, "requested")

_SIZE_MARGIN = 1.1
_ROOM_TO_THINK = 1024
"""With less output allowed, a model that thinks unasked may use it up before it answers."""


class Route(NamedTuple):
    model: str
    rule: str
    reason: str
    options: tuple[Option, ...] = ()
    escalation: Escalation = ""

    @property
    def decision(self) -> Decision:
        return Decision("routing", self.model, self.reason, self.options)


class _Floor(NamedTuple):
    rank: int
    exact: bool
    rule: str
    reason: str
    escalation: Escalation = ""


def choose_route(context: RequestContext, demand: Demand) -> Route:
    route = _uncapped_route(context, demand)
    return _capped(context, route, context.ceiling) if context.ceiling else route


def _capped(context: RequestContext, route: Route, ceiling: Ceiling) -> Route:
    """A budget's cap overrides what the client and the rules prefer, but never what is safe."""
    requested, chosen = context.known(context.requested), context.known(route.model)
    if (
        not (requested and chosen)
        or route.rule == "unknown-model"
        or "routing" in context.barred
        or context.prompt.thread == "continue"
        or context.purpose.role in ("safety_check", "compaction")
        or any(block.kind == "opaque" for block in context.prompt.blocks_of_turn())
    ):
        return route
    highest = ceiling.rank
    if in_tool_loop(context.prompt) and not context.prompt.is_opening:
        current = context.known(context.answered_by) or requested
        highest = max(highest, context.rank(current))
    if context.rank(chosen) <= highest:
        return route
    usable, ruled_out = _candidates(context, requested)
    within = [model for model in usable if context.rank(model) <= highest]
    model = within[-1] if within else usable[0]
    reason = f"the budget {ceiling.budget} caps the tier at {TIERS[ceiling.rank]}"
    if not within:
        reason += ", and this is the lowest model that accepts the request"
    name = context.requested if model is requested else model.id
    return Route(name, "budget", reason, tuple(ruled_out))


def _uncapped_route(context: RequestContext, demand: Demand) -> Route:
    if context.prompt.thread == "continue":
        model = context.answered_by or context.requested
        return Route(model, "thread", "a server-held thread keeps its model")
    requested = context.known(context.requested)
    if requested is None or (requested.rank is None and requested.id not in _tier_models(context)):
        return Route(context.requested, "unknown-model", "the catalogue does not rank this model")
    # An answer that we have no record of is taken to be the requested model's.
    current = context.known(context.answered_by) or requested
    if fixed := _not_routed_because(context, demand):
        # `auto` may have taken a loop above the model that it stands for, and it finishes there.
        stays = (
            context.prompt.model.lower() == AUTO
            and fixed[0] in ("bypass", "observe", "routing-off", "unread")
            and context.rank(current) > context.rank(requested)
            and in_tool_loop(context.prompt)
        )
        return Route(current.id if stays else context.requested, *fixed)

    usable, ruled_out = _candidates(context, requested)
    if context.purpose.role == "compaction":
        return _compaction_route(context, usable, requested)
    if context.purpose.follows_parent and not context.caller.pin:
        return _fork_route(context, usable, requested)
    floor = _floor(context, demand, context.rank(current), context.rank(usable[-1]))
    allowed = [model for model in usable if context.rank(model) >= floor.rank] or usable[-1:]
    if floor.rank == AS_REQUESTED:
        allowed = [requested]
    elif not demand.is_new_turn and current in allowed:
        allowed = [current]

    chosen, reason = allowed[0], floor.reason
    options = ruled_out if demand.is_new_turn else []
    if len(allowed) > 1 and not floor.exact:
        priced = _priced(context, usable, allowed)
        chosen = min(allowed, key=lambda model: priced[model.id].usd or 0.0)
        reason += ", then the cheapest over the expected rest of the conversation"
        options += [priced.get(m.id) or Option(m.id, note="below the floor") for m in usable]
    name = context.requested if chosen is requested else chosen.id
    return Route(name, floor.rule, reason, tuple(options), floor.escalation)


def _fork_route(context: RequestContext, usable: list[Model], requested: Model) -> Route:
    """The model with the longest cached prefix, or else the one that the conversation is on."""
    current = context.known(context.conversation.model) or requested
    hits = {model.id: plan_cache(context, model).forecast.hit for model in usable}
    chosen = max(usable, key=lambda model: (hits[model.id], model is current))
    reason = "a fork goes to the model that has its conversation cached"
    if hits[chosen.id] < context.prompt.starts[FIRST_MESSAGE]:
        as_able = (model for model in usable if context.rank(model) >= context.rank(current))
        chosen, reason = next(as_able, requested), "a fork goes to its conversation's model"
    return Route(context.requested if chosen is requested else chosen.id, "fork", reason)


def _compaction_route(context: RequestContext, usable: list[Model], requested: Model) -> Route:
    """Prices the prompt alone, so that a warm model beats a cheaper one that is cold."""
    task, pin = context.conversation.task, context.caller.pin
    # A pin or a rule of the user's own says which models may see this conversation's work.
    by_user = PINS.index(pin) if pin else 0 if task.rule in CLASS_RULES.values() else task.floor
    allowed = compaction_models(context, usable, by_user)
    costs = {model.id: usage_usd(model, plan_cache(context, model).usage) for model in allowed}
    chosen = min(allowed, key=lambda model: costs[model.id])
    options = tuple(Option(name, usd, {"this request": usd}) for name, usd in costs.items())
    reason = "the cheapest model from sonnet up, given what each has cached"
    return Route(
        context.requested if chosen is requested else chosen.id, "compaction", reason, options
    )


def _not_routed_because(context: RequestContext, demand: Demand) -> tuple[str, str] | None:
    rules, role = context.rules, context.purpose.role
    if context.caller.bypass:
        return "bypass", "the request asks for no changes"
    if context.is_held_out:
        return "holdout", "this conversation goes through unchanged, for comparison"
    if "routing" in context.barred:
        return "fallback", "upstream did not serve the changed request"
    if reason := _stays_for_its_role(context):
        return role.replace("_", "-"), reason
    if rules.observe:
        return "observe", "the rules make no changes"
    if context.caller.pin:
        return None
    if not rules.routing.enabled:
        return "routing-off", "the rules do not route"
    if context.prompt.thread:
        return "thread", "a server-held thread could never move up again"
    if demand.is_new_turn and context.prompt.setting("max_tokens") == 0:
        return "pre-warm", "the client is warming this model's cache"
    if any(block.kind == "opaque" for block in context.prompt.blocks_of_turn()):
        return "unread", "part of the newest turn could not be read"
    # A turn that is under way finishes where it is, since moving it would lose more.
    if demand.is_new_turn and not context.may_use("routing"):
        return "resting", "routing has been losing money on this traffic"
    return None


def _stays_for_its_role(context: RequestContext) -> str | None:
    if context.purpose.role == "safety_check":
        return "this kind of call is never routed"
    if context.purpose.role != "compaction":
        return None
    if context.rules.routing.compaction == "requested":
        return "the rules keep compaction on the requested model"
    is_known = context.conversation.outline is not None
    return None if is_known else "it does not extend a known conversation"


def _floor(context: RequestContext, demand: Demand, current: int, highest: int) -> _Floor:
    task, pin = demand.task, context.caller.pin
    if pin:
        floor = _Floor(PINS.index(pin), True, "pin", "the request pins its tier")
    else:
        tier = PINS[task.floor]
        reason = f"{'exactly' if demand.exact else 'at least'} {tier}, by {task.rule}"
        floor = _Floor(task.floor, demand.exact, task.rule or "continuing", reason)
    if demand.escalation and not pin and floor.rank <= current < highest:
        reason = f"a tier up, on {demand.escalation.replace('_', ' ')}"
        exact = floor.exact or not demand.is_new_turn
        return _Floor(current + 1, exact, "escalation", reason, demand.escalation)
    if not demand.is_new_turn and floor.rank <= current:
        reason = "the model does not move down inside a turn"
        return floor._replace(rank=current, exact=True, reason=reason)
    if demand.escalation and floor.rank < current:
        return floor._replace(rank=current, reason="no step down after a failed attempt")
    return floor


def _tier_models(context: RequestContext) -> list[str]:
    return list(dict.fromkeys(context.rules.tiers[tier] for tier in TIERS))


def _candidates(context: RequestContext, requested: Model) -> tuple[list[Model], list[Option]]:
    """The models that would accept the request, weakest first, and why the others would not."""
    prompt = context.prompt
    needs = needs_of(prompt, context.caller.betas, round(context.prompt_tokens * _SIZE_MARGIN))
    ceiling = context.rank(requested)
    usable, ruled_out = [], []
    for model in filter(None, map(context.known, _tier_models(context))):
        own_rank = context.rank(model) if model.rank is None else model.rank
        is_below = own_rank < ceiling
        if model is requested or not (is_below or prompt.model.lower() == AUTO):
            continue
        if obstacle := _obstacle(context, model, requested, needs):
            ruled_out.append(Option(model.id, note=obstacle))
        else:
            usable.append(model)
    return sorted([*usable, requested], key=context.rank), ruled_out


def _obstacle(context: RequestContext, model: Model, requested: Model, needs: Needs) -> str | None:
    if context.tenant.guard.is_refused(model.id, context.now):
        return "resting, since upstream refused it"
    if context.caller.subscription and model.provider != requested.provider:
        return "a subscription does not pay for another provider"
    thinks_unasked = model.thinks_by_default and not requested.thinks_by_default
    if thinks_unasked and needs.thinking is None and needs.max_tokens < _ROOM_TO_THINK:
        return "it would think unasked, within a small max_tokens"
    return refusal(model, needs)


def _priced(
    context: RequestContext, usable: list[Model], allowed: list[Model]
) -> dict[str, Option]:
    plans = [(model, plan_cache(context, model)) for model in usable]
    prospects = [
        Prospect(model, plan.usage, plan.ttl if model.cache_markers else 0) for model, plan in plans
    ]
    options = {}
    for prospect in prospects:
        if prospect.model in allowed:
            terms = expected_terms(context, prospect, prospects)
            options[prospect.model.id] = Option(prospect.model.id, sum(terms.values()), terms)
    return options
