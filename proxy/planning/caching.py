"""The cache plan for a request on one model: its markers, their TTL, and what they will do."""

from typing import NamedTuple

from proxy.ledger.record import Decision, Option, Usage
from proxy.planning.context import RequestContext
from proxy.planning.keepalive import keepalive_limit, never_kept_because
from proxy.planning.lifetime import later_cost
from proxy.planning.markers import Placement, place_markers
from proxy.planning.prices import usage_usd
from proxy.planning.shadow import BlockSizes, CacheForecast, split
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.prompt.prompt import FIRST_MESSAGE, Marker
from proxy.prompt.turn import in_tool_loop
from routing_rules.catalogue import Model


class CachePlan(NamedTuple):
    placement: Placement
    """Before any TTL is raised."""
    forecast: CacheForecast
    usage: Usage
    lifetime: Decision | None = None

    @property
    def ttl(self) -> int:
        return self.forecast.markers[-1].ttl if self.forecast.markers else 0

    @property
    def raised(self) -> bool:
        return self.forecast.markers != self.placement.markers


def plan_cache(context: RequestContext, model: Model) -> CachePlan:
    placement = place_markers(context, model)
    plain = _with(context, model, placement, placement.markers)
    if not (model.one_hour_ttl and _may_raise(context, plain)):
        return plain
    # A longer lifetime may not follow a shorter one, so all are raised together.
    raised_markers = tuple(Marker(marker.block, ONE_HOUR) for marker in placement.markers)
    raised = _with(context, model, placement, raised_markers)
    if context.rules.cache.ttl == "1h":
        return raised._replace(lifetime=Decision("cache_lifetime", "1h", "the rules fix it"))
    if raised.forecast.hit >= context.prompt.starts[FIRST_MESSAGE]:
        reason = "the conversation's entries already live for an hour"
        return raised._replace(lifetime=Decision("cache_lifetime", "1h", reason))
    if context.purpose.role != "main":
        return plain
    if plain.forecast.hit >= context.prompt.starts[FIRST_MESSAGE] and in_tool_loop(context.prompt):
        return plain  # Weighed again at the next user turn, or when the cache is cold.
    options = (_option(context, model, plain, "5m"), _option(context, model, raised, "1h"))
    cheapest = min(options, key=lambda option: option.usd or 0.0)
    reason = "cheapest over the expected rest of the conversation"
    chosen = raised if cheapest.name == "1h" else plain
    return chosen._replace(lifetime=Decision("cache_lifetime", cheapest.name, reason, options))


def _with(
    context: RequestContext, model: Model, placement: Placement, markers: tuple[Marker, ...]
) -> CachePlan:
    prompt = context.prompt
    forecast = context.cache("actual", model.id).forecast(
        prompt, markers, context.now, raising_rewrites=markers != placement.markers
    )
    total = max(context.prompt_tokens, forecast.hit_tokens)
    last = len(prompt.blocks) - 1
    ruler = BlockSizes(context.size_as_sent, last, forecast.hit, forecast.hit_tokens, total)
    return CachePlan(placement, forecast, split(forecast, ruler, model.min_cacheable))


def _may_raise(context: RequestContext, plain: CachePlan) -> bool:
    rules, prompt = context.rules, context.prompt
    if (
        rules.observe
        or rules.cache.ttl == "client"
        or plain.ttl != FIVE_MINUTES
        or prompt.thread
        or prompt.has_nested_markers
        or not prompt.markers_understood
        or not context.may_use("cache_lifetime")
    ):
        return False
    if rules.cache.ttl == "1h":
        return True
    if context.purpose.follows_parent or context.purpose.role == "compaction":
        return True  # To read entries that its conversation has raised, and for no other reason.
    # A conversation whose prefix keeps changing would pay for the hour and never use it.
    stable = not context.conversation.is_unstable
    marks_turn = plain.forecast.markers[-1].block >= prompt.starts[prompt.newest_turn]
    return context.purpose.role == "main" and stable and marks_turn


def _option(context: RequestContext, model: Model, plan: CachePlan, name: str) -> Option:
    tokens = plan.usage.prompt
    prices = model.prices_at(tokens)
    kept = model.keepalive and never_kept_because(context) is None
    limit = keepalive_limit(context.rules, tokens * prices.cache_read) if kept else 0
    terms = {"this request": usage_usd(model, plan.usage)}
    terms |= later_cost(context.projection, prices, plan.ttl, tokens, limit)
    return Option(name, sum(terms.values()), terms)
