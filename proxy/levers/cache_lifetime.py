"""The lever that raises cache markers from five minutes to an hour.

Its savings also count keep-alives, which `proxy.planning.keepalive` plans once a reply has ended.
"""

from proxy.ledger.record import Decision, Option
from proxy.planning.context import RequestContext
from proxy.planning.keepalive import keepalive_limit, never_kept_because, takes_keepalives
from proxy.planning.lifetime import later_cost
from proxy.planning.plan import Change, Plan
from proxy.planning.planner import Lever, Search
from proxy.planning.prices import usage_usd
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.prompt.prompt import Marker
from proxy.prompt.turn import in_tool_loop
from proxy.prompt.variant import Edit, Variant
from routing_rules.catalogue import Model


class CacheLifetime(Lever):
    name = "cache_lifetime"
    title = "Longer cache lifetimes"
    remedy = (
        "They are paid for first, and pay back when a conversation returns. If few do, set"
        " `cache.keepalive.enabled: false` and `cache.ttl: client`."
    )
    cache_view = "kept"
    decides_last = True

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change | None:
        model = context.known(request.model)
        if not (model and model.one_hour_ttl and _may_raise(context, request)):
            return None
        if context.tenant.breaker.is_cooling_down("one_hour_ttl", model.id, context.now):
            reason = "upstream has dropped a 1-hour entry early"
            return Change(self.name, reasons=(Decision(self.name, "5m", reason),), is_new=False)
        # A longer lifetime may not follow a shorter one, so all are raised together.
        markers = tuple(Marker(marker.block, ONE_HOUR) for marker in request.markers)
        hour = Edit(markers=markers, raises_ttl=True)
        if context.rules.cache.ttl == "1h":
            return Change(self.name, hour, (Decision(self.name, "1h", "the rules fix it"),))
        if not (raised := search.plan_with(hour)).is_cold:
            reason = "the conversation's entries already live for an hour"
            return Change(self.name, hour, (Decision(self.name, "1h", reason),))
        plain = search.plan_with()
        if context.purpose.role != "main" or (not plain.is_cold and in_tool_loop(context.prompt)):
            return None  # Weighed again at the next user turn, or when the cache is cold.
        options = (_option(plain, model, "5m"), _option(raised, model, "1h"))
        cheapest = min(options, key=lambda option: option.usd or 0.0).name
        reason = "cheapest over the expected rest of the conversation"
        reasons = (Decision(self.name, cheapest, reason, options),)
        if cheapest == "1h":
            return Change(self.name, hour, reasons)
        return Change(self.name, reasons=reasons, is_new=False)

    def is_suspect(self, status: int, error: bytes) -> bool:
        return b"cache_control" in error


def _may_raise(context: RequestContext, request: Variant) -> bool:
    prompt, setting = context.prompt, context.rules.cache.ttl
    if (
        setting == "client"
        or not request.markers
        or request.markers[-1].ttl != FIVE_MINUTES
        or prompt.thread
        or prompt.has_nested_markers
        or not prompt.markers_understood
    ):
        return False
    if setting == "1h":
        return True
    if context.purpose.follows_parent or context.purpose.role == "compaction":
        return True  # To read entries that its conversation has raised, and for no other reason.
    # A conversation whose prefix keeps changing would pay for the hour and never use it.
    is_stable = not context.conversation.is_unstable
    marks_turn = request.markers[-1].block >= prompt.starts[prompt.newest_turn]
    return context.purpose.role == "main" and is_stable and marks_turn


def _option(plan: Plan, model: Model, name: str) -> Option:
    context, tokens = plan.context, plan.usage.prompt
    prices = model.prices_at(tokens)
    is_kept = takes_keepalives(context, model) and never_kept_because(context) is None
    limit = keepalive_limit(context.rules, tokens * prices.cache_read) if is_kept else 0
    terms = {"this request": usage_usd(model, plan.usage)}
    terms |= later_cost(context.projection, prices, plan.ttl, tokens, limit)
    return Option(name, sum(terms.values()), terms)
