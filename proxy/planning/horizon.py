"""What choosing a model for this turn costs over the expected rest of the conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.ledger.record import Usage
from proxy.planning.lifetime import write_price
from proxy.planning.prices import usage_usd
from proxy.planning.situation import Situation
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
    situation: Situation, chosen: Prospect, prospects: Sequence[Prospect]
) -> dict[str, float]:
    """`prospects` are all the models that a later turn might use, weakest first."""
    terms = {"this request": usage_usd(chosen.model, chosen.usage)}
    terms["rest of the turn"] = _turn_usd(situation, chosen)
    if _turns_left(situation):
        strongest = prospects[-1]
        terms["catching up other models later"] = sum(
            _catch_up_usd(situation, other, strongest) for other in prospects if other is not chosen
        )
    if situation.purpose.role == "main":
        terms["forks"] = _forks_usd(situation, chosen)
        terms["compaction"] = _compaction_usd(situation, chosen, prospects)
    return terms


def compaction_models(situation: Situation, usable: Sequence[Model], floor: int = 0) -> list[Model]:
    """Of the usable models, weakest first, those that may write a summary."""
    requested = situation.known(situation.requested)
    if requested and situation.rules.routing.compaction == "requested":
        return [requested]
    lowest = max(floor, TIERS.index("sonnet"))
    return [model for model in usable if situation.rank(model) >= lowest] or [usable[-1]]


def chance_of_needing(situation: Situation, model: Model) -> float:
    """That some later turn has this model's tier as its floor."""
    expected = _turns_left(situation) * _floor_share(situation, model)
    return expected / (1 + expected)


def requests_until_needed(situation: Situation, model: Model) -> float:
    outlook = situation.outlook
    turns = 1 / (_floor_share(situation, model) + 1 / (1 + _turns_left(situation)))
    return turns * outlook.requests_per_turn


def _floor_share(situation: Situation, model: Model) -> float:
    rank = situation.rank(model)
    # A turn that needs more than the client asked for gets what it asked for.
    last = len(TIERS) if model is situation.known(situation.requested) else rank + 1
    return sum(situation.outlook.floor_share(floor) for floor in range(rank, last))


def _turns_left(situation: Situation) -> float:
    return situation.outlook.turns_left if situation.purpose.role == "main" else 0.0


def _requests_in_turn(situation: Situation) -> float:
    conversation = situation.conversation
    # Recordings often hold tool calls without the tools' definitions.
    has_tools = (
        situation.prompt.tool_names or conversation.attended or any(conversation.gaps["tool"])
    )
    is_loop = has_tools and situation.purpose.role != "side_call"
    return situation.outlook.requests_per_turn if is_loop else 1.0


def _turn_usd(situation: Situation, prospect: Prospect) -> float:
    """The turn's output, and its requests after the first."""
    habits = situation.outlook.habits
    requests = _requests_in_turn(situation)
    growth, output = round(habits.growth.value), round(habits.output.value)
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


def _added_in_turn(situation: Situation) -> float:
    return (_requests_in_turn(situation) - 1) * situation.outlook.habits.growth.value


def _behind_usd(situation: Situation, other: Prospect) -> float:
    """What a model that does not serve this turn will have to write when it is next used."""
    behind = other.usage.prompt - other.usage.cache_read + _added_in_turn(situation)
    return behind * write_price(other.model.prices_at(other.usage.prompt), other.ttl)


def _read_after_turn_usd(situation: Situation, prospect: Prospect) -> float:
    tokens = prospect.usage.prompt + round(_added_in_turn(situation))
    usage = Usage(cache_read=tokens) if prospect.ttl else Usage(input=tokens)
    return usage_usd(prospect.model, usage)


def _forks_usd(situation: Situation, chosen: Prospect) -> float:
    """Forks follow this turn's model, and each reads the whole conversation."""
    return situation.outlook.habits.forks.value * _read_after_turn_usd(situation, chosen)


def _compaction_usd(situation: Situation, chosen: Prospect, prospects: Sequence[Prospect]) -> float:
    """A compaction that comes before any turn has warmed the cache of a model that may write it."""
    allowed = compaction_models(situation, [prospect.model for prospect in prospects])
    usd = min(
        _read_after_turn_usd(situation, prospect)
        + (_behind_usd(situation, prospect) if prospect is not chosen and prospect.ttl else 0.0)
        for prospect in prospects
        if prospect.model in allowed
    )
    room = compaction_window(situation.caller, prospects[-1].model) - situation.prompt_tokens
    fills = _added_in_turn(situation) / max(room, 1)
    per_turn = min(max(situation.outlook.habits.compactions.value, fills), 1.0)
    warmed = sum(_floor_share(situation, model) for model in allowed)
    ends = 1 / (1 + _turns_left(situation))
    return usd * per_turn / (per_turn + (1 - per_turn) * (warmed + ends))


def _catch_up_usd(situation: Situation, other: Prospect, strongest: Prospect) -> float:
    """What it costs later that this turn is not in another model's cache."""
    if not other.ttl:
        return 0.0
    catching_up = chance_of_needing(situation, other.model) * _behind_usd(situation, other)
    if other is strongest:
        return catching_up
    # A weaker model is never required, so at worst its savings are forgone.
    turns = _turns_left(situation) * _floor_share(situation, other.model)
    forgone = turns * (_turn_usd(situation, strongest) - _turn_usd(situation, other))
    return min(catching_up, max(forgone, 0.0))
