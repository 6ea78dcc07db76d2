"""The models that could serve a request."""

from typing import NamedTuple

from proxy.ledger.record import Option
from proxy.planning.context import RequestContext
from proxy.prompt.needs import needs_of
from routing_rules.catalogue import Model
from routing_rules.compatibility import Needs, refusal
from routing_rules.vocabulary import AUTO, TIERS

SIZE_MARGIN = 1.1
_ROOM_TO_THINK = 1024
"""With less output allowed, a model that thinks unasked may use it up before it answers."""


class Candidates(NamedTuple):
    """The models that would accept a request, and why the others would not."""

    usable: list[Model]
    """Weakest first. The requested model is always among them."""
    ruled_out: list[Option]


def tier_models(context: RequestContext) -> list[str]:
    return list(dict.fromkeys(context.rules.tiers[tier] for tier in TIERS))


def candidates(
    context: RequestContext, requested: Model, prompt_tokens: int, chosen: int = 0
) -> Candidates:
    """None is above the requested one, unless that is `auto` or the person has `chosen` it."""
    prompt = context.prompt
    needs = needs_of(prompt, context.caller.betas, round(prompt_tokens * SIZE_MARGIN))
    ceiling = context.rank(requested)
    usable, ruled_out = [], []
    for model in filter(None, map(context.known, tier_models(context))):
        own_rank = context.rank(model) if model.rank is None else model.rank
        is_allowed = own_rank < ceiling or ceiling < own_rank == chosen
        if model is requested or not (is_allowed or prompt.model.lower() == AUTO):
            continue
        if obstacle := _obstacle(context, model, requested, needs):
            ruled_out.append(Option(model.id, note=obstacle))
        else:
            usable.append(model)
    return Candidates(sorted([*usable, requested], key=context.rank), ruled_out)


def _obstacle(context: RequestContext, model: Model, requested: Model, needs: Needs) -> str | None:
    if context.tenant.breaker.is_refused(model.id, context.now):
        return "in a cooldown, since upstream refused it"
    if context.caller.may_be_subscription and model.provider != requested.provider:
        return "a subscription does not pay for another provider"
    return why_unfit(model, requested, needs)


def why_unfit(model: Model, requested: Model, needs: Needs) -> str | None:
    """Why a request that was written for `requested` should not go to `model`, or None."""
    thinks_unasked = model.thinks_by_default and not requested.thinks_by_default
    if thinks_unasked and needs.thinking is None and needs.max_tokens < _ROOM_TO_THINK:
        return "it would think unasked, within a small max_tokens"
    return refusal(model, needs)
