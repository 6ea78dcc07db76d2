"""The planner: from a request's context to a plan, by asking each lever in turn. It does no I/O.

A lever can ask what the levers after it would make of an edit, and so each choice of trim is
priced with its best model, and each model with its best cache markers and lifetime.
"""

from collections.abc import Collection, Sequence

from proxy.ledger.record import Decision, Usage
from proxy.planning.context import RequestContext, Restrictions
from proxy.planning.demand import Demand, demand_of
from proxy.planning.plan import Change, Plan
from proxy.planning.prices import usage_usd
from proxy.planning.shadow import BlockSizes, CacheForecast, split
from proxy.planning.state import View
from proxy.prompt.variant import NO_EDIT, Edit, Variant

_FAR_FROM_LIMIT = 20
"""With room for this many such requests, a stake is not worth a second plan to work it out."""


class Lever:
    """One way to make a request cheaper. The core prices it, limits it and reports it."""

    name: str
    title: str
    """How the page names it when it loses money."""
    remedy = ""
    """What the page then advises."""
    cache_view: View | None = None
    """Set if it changes what the provider caches, and so needs a shadow cache of its own."""
    decides_last = False
    """Set if it depends on the model and the content, as cache markers do."""
    credited_with: tuple[str, ...] = ()
    """Levers that cannot work without it, and whose savings therefore extend its loss limit."""

    def propose(self, context: RequestContext, request: Variant, search: "Search") -> Change | None:
        raise NotImplementedError

    def when_restricted(
        self, context: RequestContext, request: Variant, search: "Search", why: Restrictions
    ) -> Change | None:
        """Asked in place of `propose` when it may start nothing new: what must go on anyway."""
        return None

    def is_suspect(self, status: int, error: bytes) -> bool:
        """Whether upstream's refusal points at this lever in particular."""
        return False

    def stake(self, changed: Plan, unchanged: Plan) -> float:
        """What a change loses if it never pays back, priced as its savings will be.

        It is never more than `most_at_stake`.
        """
        return self.most_at_stake(changed) - self.most_at_stake(unchanged)

    def starts_afresh(self, changed: Plan) -> bool:
        """Whether a change can lose in ways that `stake` cannot foresee, and need not be made."""
        return False

    def most_at_stake(self, plan: Plan) -> float:
        requested = plan.context.known(plan.context.requested)
        return usage_usd(requested, plan.usage) if requested else 0.0


def plan(
    context: RequestContext, levers: Sequence[Lever], decided: Collection[Change] = ()
) -> Plan:
    """`decided` are changes that stand, whose levers are not asked again."""
    in_order = sorted(levers, key=lambda lever: lever.decides_last)
    original = Variant.of(context.prompt, context.requested)
    found = Search(context, demand_of(context), original, in_order, decided).plan_with()
    # A thread's later requests will not show its trim, and may not change a parameter.
    is_for_good = bool(context.prompt.thread) and found.variant.trimmed.drop_block
    return found._replace(needs_drop_block=context.conversation.drop_block or is_for_good)


class Search:
    """The plans that some levers would make of one variant, with or without an edit to it."""

    def __init__(
        self,
        context: RequestContext,
        demand: Demand,
        variant: Variant,
        levers: Sequence[Lever],
        decided: Collection[Change],
    ) -> None:
        self.demand = demand
        self._context = context
        self._variant = variant
        self._levers = levers
        self._decided = decided
        self._outcomes: list[tuple[Edit, Plan]] = []

    def plan_with(self, edit: Edit = NO_EDIT) -> Plan:
        for tried, found in self._outcomes:
            if tried == edit:
                return found
        found = self._complete(edit.apply(self._variant), self._levers)
        self._outcomes.append((edit, found))
        return found

    def on_model(self, other: Plan, model: str) -> Plan:
        """Another plan's content on a given model, with the cache planned anew."""
        variant = self._variant._replace(content=other.variant.content, model=model)
        return self._complete(variant, [lever for lever in self._levers if lever.decides_last])

    def _complete(self, variant: Variant, levers: Sequence[Lever]) -> Plan:
        if not levers:
            return _priced(self._context, self.demand, variant)
        later = Search(self._context, self.demand, variant, levers[1:], self._decided)
        change = self._ask(levers[0], variant, later)
        if change is None:
            return later.plan_with()
        found = later.plan_with(change.edit)
        return found._replace(changes=(change, *found.changes))

    def _ask(self, lever: Lever, variant: Variant, later: "Search") -> Change | None:
        for decided in self._decided:
            if decided.lever == lever.name:
                return decided
        if why := self._context.restrictions(lever.name):
            return lever.when_restricted(self._context, variant, later, why)
        change = lever.propose(self._context, variant, later)
        if change and change.is_new and change.edit != NO_EDIT:
            return self._within_limit(lever, change, variant, later)
        return change

    def _within_limit(
        self, lever: Lever, change: Change, variant: Variant, later: "Search"
    ) -> Change:
        """The change if the loss limit has room for its stake, or else what is sent without it."""
        position = self._context.position(lever.name, lever.credited_with)
        changed = later.plan_with(change.edit)
        if (most := lever.most_at_stake(changed)) * _FAR_FROM_LIMIT <= position.room_usd:
            return change._replace(stake_usd=most)
        restricted = lever.when_restricted(self._context, variant, later, ("limit",))
        instead = restricted or Change(lever.name, is_new=False)
        stake = lever.stake(changed, later.plan_with(instead.edit))
        is_barred = position.is_overdrawn and lever.starts_afresh(changed)
        if stake <= max(position.room_usd, 0.0) and not is_barred:
            return change._replace(stake_usd=stake)
        why = position.why_not(stake, self._context.traffic)
        reason = Decision("loss_limit", f"no {lever.name}", why)
        return instead._replace(reasons=(*instead.reasons, reason), is_limited=True)


def is_within_limit(found: Plan, levers: Sequence[Lever]) -> bool:
    """Whether a plan's stakes still fit, now that other requests may have placed theirs."""
    stakes = {change.lever: change.stake_usd for change in found.changes}
    return all(
        stakes[lever.name] <= found.context.position(lever.name, lever.credited_with).room_usd
        for lever in levers
        if stakes.get(lever.name, 0.0) > 0
    )


def _priced(context: RequestContext, demand: Demand, variant: Variant) -> Plan:
    model = context.known(variant.model)
    if model is None:
        unknown = CacheForecast(variant.model, variant.markers)
        priced_as = context.ruleset.catalogue.get(variant.model)
        return Plan(context, demand, variant, priced_as, unknown, Usage())
    prompt, cache = context.prompt, context.cache("actual", model.id, variant.prefix_keys)
    forecast = cache.forecast(prompt, variant.markers, context.now, variant.raises_ttl)
    total = max(context.billed_tokens(variant.content), forecast.hit_tokens)
    last = len(prompt.blocks) - 1
    sizes = BlockSizes(variant.content.size_at, last, forecast.hit, forecast.hit_tokens, total)
    return Plan(
        context, demand, variant, model, forecast, split(forecast, sizes, model.min_cacheable)
    )
