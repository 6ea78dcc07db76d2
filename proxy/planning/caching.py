"""The cache plan for a request on one model: its markers, their TTL, and what they will do."""

from typing import NamedTuple

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.keepalive import keepalive_limit, never_kept_because
from proxy.planning.lifetime import later_cost
from proxy.planning.markers import Placement, place_markers
from proxy.planning.prices import usage_usd
from proxy.planning.shadow import Forecast, Ruler, split
from proxy.planning.situation import Situation
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.prompt.prompt import FIRST_MESSAGE, Marker
from proxy.prompt.turn import in_tool_loop
from routing_rules.catalogue import Model


class CachePlan(NamedTuple):
    placement: Placement
    """Before any TTL is raised."""
    forecast: Forecast
    usage: Usage
    lifetime: Decision | None = None

    @property
    def ttl(self) -> int:
        return self.forecast.markers[-1].ttl if self.forecast.markers else 0

    @property
    def raised(self) -> bool:
        return self.forecast.markers != self.placement.markers


def plan_cache(situation: Situation, model: Model) -> CachePlan:
    placement = place_markers(situation, model)
    plain = _with(situation, model, placement, placement.markers)
    if not (model.one_hour_ttl and _may_raise(situation, plain)):
        return plain
    # A longer lifetime may not follow a shorter one, so all are raised together.
    raised_markers = tuple(Marker(marker.block, ONE_HOUR) for marker in placement.markers)
    raised = _with(situation, model, placement, raised_markers)
    if situation.rules.cache.ttl == "1h":
        return raised._replace(lifetime=Decision("cache_lifetime", "1h", "the rules fix it"))
    if raised.forecast.hit >= situation.prompt.starts[FIRST_MESSAGE]:
        reason = "the conversation's entries already live for an hour"
        return raised._replace(lifetime=Decision("cache_lifetime", "1h", reason))
    if situation.purpose.role != "main":
        return plain
    if plain.forecast.hit >= situation.prompt.starts[FIRST_MESSAGE] and in_tool_loop(
        situation.prompt
    ):
        return plain  # Weighed again at the next user turn, or when the cache is cold.
    options = (_option(situation, model, plain, "5m"), _option(situation, model, raised, "1h"))
    cheapest = min(options, key=lambda option: option.usd or 0.0)
    reason = "cheapest over the expected rest of the conversation"
    chosen = raised if cheapest.name == "1h" else plain
    return chosen._replace(lifetime=Decision("cache_lifetime", cheapest.name, reason, options))


def _with(
    situation: Situation, model: Model, placement: Placement, markers: tuple[Marker, ...]
) -> CachePlan:
    prompt = situation.prompt
    forecast = situation.cache("actual", model.id).forecast(
        prompt, markers, situation.now, raising_rewrites=markers != placement.markers
    )
    total = max(situation.prompt_tokens, forecast.hit_tokens)
    last = len(prompt.blocks) - 1
    ruler = Ruler(situation.size_as_sent, last, forecast.hit, forecast.hit_tokens, total)
    return CachePlan(placement, forecast, split(forecast, ruler, model.min_cacheable))


def _may_raise(situation: Situation, plain: CachePlan) -> bool:
    rules, prompt = situation.rules, situation.prompt
    if (
        rules.observe
        or rules.cache.ttl == "client"
        or plain.ttl != FIVE_MINUTES
        or prompt.thread
        or prompt.has_nested_markers
        or not prompt.markers_understood
        or not situation.may_use("cache_lifetime")
    ):
        return False
    if rules.cache.ttl == "1h":
        return True
    if situation.purpose.follows_parent or situation.purpose.role == "compaction":
        return True  # To read entries that its conversation has raised, and for no other reason.
    # A conversation whose prefix keeps changing would pay for the hour and never use it.
    stable = not situation.conversation.is_unstable
    marks_turn = plain.forecast.markers[-1].block >= prompt.starts[prompt.newest_turn]
    return situation.purpose.role == "main" and stable and marks_turn


def _option(situation: Situation, model: Model, plan: CachePlan, name: str) -> Option:
    tokens = plan.usage.prompt
    prices = model.prices_at(tokens)
    kept = model.keepalive and never_kept_because(situation) is None
    limit = keepalive_limit(situation.rules, tokens * prices.cache_read) if kept else 0
    terms = {"this request": usage_usd(model, plan.usage)}
    terms |= later_cost(situation.outlook, prices, plan.ttl, tokens, limit)
    return Option(name, sum(terms.values()), terms)
