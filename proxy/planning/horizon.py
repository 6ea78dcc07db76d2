"""What choosing a model for this turn costs over the expected rest of the conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.planning.lifetime import write_price
from proxy.planning.prices import usage_usd
from proxy.prompt.blocks import ONE_HOUR
from proxy.prompt.clients import compaction_window
from routing_rules.catalogue import Model
from routing_rules.vocabulary import TIERS

_SAMPLE_POINTS = (1 / 6, 1 / 2, 5 / 6)
"""Through the turn, so that a price step part-way is counted."""


class Prospect(NamedTuple):
    """One model, and what this request would read and write on it."""

    model: Model
    usage: Usage
    ttl: int


def expected_terms(
    context: RequestContext, prospects: Sequence[Prospect], prompt_tokens: int
) -> list[dict[str, float]]:
    """The terms of each choice. `prospects` are all that a later turn might use, weakest first."""
    turns = [_turn_usd(context, prospect) for prospect in prospects]
    terms = [
        {"this request": usage_usd(each.model, each.usage), "rest of the turn": turn}
        for each, turn in zip(prospects, turns, strict=True)
    ]
    if _turns_left(context):
        catching_up = [
            _catch_up_usd(context, each, None if each is prospects[-1] else turns[-1] - turn)
            for each, turn in zip(prospects, turns, strict=True)
        ]
        for chosen, own in enumerate(terms):
            others = catching_up[:chosen] + catching_up[chosen + 1 :]
            own["catching up other models later"] = sum(others)
    if context.purpose.role == "main":
        compactions = _compactions_usd(context, prospects, prompt_tokens)
        for each, own, usd in zip(prospects, terms, compactions, strict=True):
            own["forks"], own["compaction"] = _forks_usd(context, each), usd
    return terms


def compaction_models(
    context: RequestContext, usable: Sequence[Model], floor: int = 0
) -> list[Model]:
    """Of the usable models, weakest first, those that may write a summary."""
    requested = context.known(context.requested)
    if requested and context.rules.routing.compaction == "requested":
        return [requested]
    lowest = max(floor, TIERS.index("sonnet"))
    return [model for model in usable if context.rank(model) >= lowest] or [usable[-1]]


def chance_of_needing(context: RequestContext, model: Model) -> float:
    """The chance that some later turn has this model's tier as its floor."""
    expected = _turns_left(context) * _floor_share(context, model)
    return expected / (1 + expected)


def requests_until_needed(context: RequestContext, model: Model) -> float:
    projection = context.projection
    turns = 1 / (_floor_share(context, model) + 1 / (1 + _turns_left(context)))
    return turns * projection.requests_per_turn


def _floor_share(context: RequestContext, model: Model) -> float:
    rank = context.rank(model)
    # A turn that needs more than the client asked for gets what it asked for.
    last = len(TIERS) if model is context.known(context.requested) else rank + 1
    return sum(context.projection.floor_share(floor) for floor in range(rank, last))


def _turns_left(context: RequestContext) -> float:
    return context.projection.turns_left if context.purpose.role == "main" else 0.0


def _requests_in_turn(context: RequestContext) -> float:
    conversation = context.conversation
    # Recordings often hold tool calls without the tools' definitions.
    has_tools = context.prompt.tool_names or conversation.attended or any(conversation.gaps["tool"])
    is_loop = has_tools and context.purpose.role != "side_call"
    return context.projection.requests_per_turn if is_loop else 1.0


def _turn_usd(context: RequestContext, prospect: Prospect) -> float:
    """The turn's output, and its requests after the first."""
    stats = context.projection.stats
    requests = _requests_in_turn(context)
    growth, output = round(stats.growth.value), round(stats.output.value)
    total = 0.0
    for point in _SAMPLE_POINTS:
        history = prospect.usage.prompt + round(growth * (requests - 1) * point)
        if not prospect.ttl:
            usage = Usage(input=history + growth)
        elif prospect.ttl == ONE_HOUR:
            usage = Usage(cache_read=history, cache_write_1h=growth)
        else:
            usage = Usage(cache_read=history, cache_write_5m=growth)
        total += (requests - 1) * usage_usd(prospect.model, usage)
        total += requests * output * prospect.model.prices_at(history).output
    return total / len(_SAMPLE_POINTS)


def _added_in_turn(context: RequestContext) -> float:
    return (_requests_in_turn(context) - 1) * context.projection.stats.growth.value


def _behind_usd(context: RequestContext, other: Prospect) -> float:
    """What a model that does not serve this turn will have to write when it is next used."""
    behind = other.usage.prompt - other.usage.cache_read + _added_in_turn(context)
    return behind * write_price(other.model.prices_at(other.usage.prompt), other.ttl)


def _read_after_turn_usd(context: RequestContext, prospect: Prospect) -> float:
    tokens = prospect.usage.prompt + round(_added_in_turn(context))
    usage = Usage(cache_read=tokens) if prospect.ttl else Usage(input=tokens)
    return usage_usd(prospect.model, usage)


def _forks_usd(context: RequestContext, chosen: Prospect) -> float:
    """The cost of this turn's forks, each of which reads the whole conversation on its model."""
    return context.projection.stats.forks.value * _read_after_turn_usd(context, chosen)


def _compactions_usd(
    context: RequestContext, prospects: Sequence[Prospect], prompt_tokens: int
) -> list[float]:
    """For each choice, the cost of a compaction before any model that may write it is warm."""
    allowed = compaction_models(context, [prospect.model for prospect in prospects])
    writers = [
        (each, _read_after_turn_usd(context, each), _behind_usd(context, each) if each.ttl else 0.0)
        for each in prospects
        if each.model in allowed
    ]
    cheapest = [
        min(read + (0.0 if writer is chosen else behind) for writer, read, behind in writers)
        for chosen in prospects
    ]
    room = compaction_window(context.caller, prospects[-1].model) - prompt_tokens
    fills = _added_in_turn(context) / max(room, 1)
    per_turn = min(max(context.projection.stats.compactions.value, fills), 1.0)
    warmed = sum(_floor_share(context, model) for model in allowed)
    ends = 1 / (1 + _turns_left(context))
    return [usd * per_turn / (per_turn + (1 - per_turn) * (warmed + ends)) for usd in cheapest]


def _catch_up_usd(context: RequestContext, other: Prospect, saving: float | None) -> float:
    """What it costs later that this turn is not in another model's cache.

    `saving` is what a turn on it saves against the strongest, and None for that one.
    """
    if not other.ttl:
        return 0.0
    catching_up = chance_of_needing(context, other.model) * _behind_usd(context, other)
    if saving is None:
        return catching_up
    # A weaker model is never required, so at worst its savings are forgone.
    turns = _turns_left(context) * _floor_share(context, other.model)
    return min(catching_up, max(turns * saving, 0.0))
