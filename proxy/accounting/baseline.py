"""How a prompt would have been billed without each lever, scaled to what upstream reported.

The levers are added one at a time to the client's own request. Where a step would have left the
cache as it really was, the reported usage stands in for our model of it: so a request that we did
not change saves exactly nothing, whatever the provider's cache did.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace

from proxy.accounting.sizes import PromptBeforeEdits, Sizes
from proxy.ledger.record import Usage
from proxy.levers.formats import Formats
from proxy.planning.plan import Plan
from proxy.planning.planner import Lever
from proxy.planning.shadow import NOWHERE, BlockSizes, Cache, CacheForecast, CacheUse, split
from proxy.planning.state import View
from proxy.prompt.variant import NO_EDIT, Variant
from routing_rules.catalogue import Model

_READ_DOUBT = 0.1


class _Lookup(NamedTuple):
    """What one variant of the request would find in one view of the cache."""

    cache: Cache
    forecast: CacheForecast


class Baseline:
    """One call's prompt at each step from the client's request to the one that was sent."""

    def __init__(
        self, plan: Plan, levers: Sequence[Lever], model: Model, requested: Model, opening: Usage
    ) -> None:
        self._plan, self._model, self._requested, self._opening = plan, model, requested, opening
        context = plan.context
        self._last = len(context.prompt.blocks) - 1
        self._in_thread = context.prompt.thread == "continue"
        hit = plan.forecast.hit if self._in_thread else _reported_hit(plan, opening)
        size_at = plan.variant.content.size_at
        self._reported = BlockSizes(size_at, self._last, hit, opening.cache_read, opening.prompt)

        # The change of model comes last, so that the others are priced on the requested one.
        *earlier, last = sorted(levers, key=lambda lever: lever.cache_view == "actual")
        by_lever = {change.lever: change.edit for change in plan.changes}
        edits = [by_lever.get(lever.name, NO_EDIT) for lever in (*earlier, last)]
        self.sizes = Sizes(plan, edits, model, requested, opening)
        self.without: dict[str, Usage] = {}
        """By lever, in order: the usage without it or later ones. Absent if it changed nothing."""

        variant, forms = Variant.of(context.prompt, context.requested), self.sizes.before
        before = self._look_up("client", variant)
        self._lookups = [before]
        for number, lever in enumerate(earlier):
            changed, after = edits[number].apply(variant), before
            if lever.cache_view or not changed.caches_like(variant):
                after = self._look_up(lever.cache_view or before.cache.view, changed)
                self._lookups.append(after)
            is_smaller = forms[number] is not forms[number + 1]
            if is_smaller or before.forecast.shape != after.forecast.shape:
                self.without[lever.name] = self._usage(before.forecast, forms[number])
            variant, before = changed, after
        if forms[-1].removals or before.forecast.shape != plan.forecast.shape:
            self.without[last.name] = self._usage(before.forecast, forms[-1])
        if held := sum(context.thread.tokens_saved.values()):
            self._add_held(held, [lever.name for lever in (*earlier, last)])

    def cache_uses(self) -> list[CacheUse]:
        """What to record in each view. Entries have their original size, but in the actual one."""
        if self._in_thread:
            return []
        plan, original = self._plan, self.sizes.before[0]
        uses = [
            _use(cache, forecast, self._block_sizes(forecast, original), self._requested)
            for cache, forecast in self._lookups
        ]
        actual = plan.context.cache("actual", self._model.id, plan.variant.prefix_keys)
        return [*uses, _use(actual, plan.forecast, self._reported, self._model)]

    def _add_held(self, tokens: int, levers: list[str]) -> None:
        """Without re-encoding, the part of a thread that the provider holds would be larger."""
        formats = levers.index(Formats.name)
        later = (self.without[name] for name in levers[formats:] if name in self.without)
        found = self.without | {Formats.name: next(later, self._opening)}
        self.without = {
            name: _more(found[name], tokens) if number <= formats else found[name]
            for number, name in enumerate(levers)
            if name in found
        }

    def _look_up(self, view: View, variant: Variant) -> _Lookup:
        plan, context = self._plan, self._plan.context
        cache = context.cache(view, self._requested.id, variant.prefix_keys)
        if self._in_thread:
            return _Lookup(cache, CacheForecast(cache.model, variant.markers))
        # Only a TTL that was really raised on this model can have cost it a rewrite.
        was_routed = plan.is_routed or context.conversation.ever_routed
        raised = variant.raises_ttl and not was_routed and variant.has_keys_of(plan.variant)
        # Waiting for another request's cache write counts with the lifetimes.
        at = context.now if view == "kept" else context.arrived
        return _Lookup(cache, cache.forecast(context.prompt, variant.markers, at, raised))

    def _usage(self, forecast: CacheForecast, form: PromptBeforeEdits) -> Usage:
        actual = self._plan.forecast
        same_model = forecast.model == actual.model or self._in_thread
        if same_model and forecast.shape[1:] == actual.shape[1:]:
            usage = self._reported_with_edits_undone(form)
        else:
            sizes = self._block_sizes(forecast, form)
            usage = split(forecast, sizes, self._requested.min_cacheable)
        return _less(usage, form.compacted)

    def _block_sizes(self, forecast: CacheForecast, form: PromptBeforeEdits) -> BlockSizes:
        actual, reported, size_at = self._plan.forecast, self._reported, form.size_at
        total, hit = self.sizes.sent + form.removed.total, forecast.hit
        is_comparable = forecast.markers and forecast.model == actual.model
        if is_comparable and (hit == actual.hit or reported.hit > max(hit, actual.hit)):
            # Whatever surprise the provider's cache had for us, it had for the client too.
            hit = min(reported.hit, forecast.markers[-1].block)
            read = reported.read if hit == reported.hit else reported.tokens_at(hit)
            reach = size_at(forecast.markers[-1].block) / max(size_at(self._last), 1)
            read = read if hit != NOWHERE else min(read, round(total * reach))
        else:
            read = forecast.hit_tokens - self.sizes.before[0].removed.through(hit)
        read += form.removed.through(hit)
        return BlockSizes(size_at, self._last, hit, min(max(read, 0), total), total)

    def _reported_with_edits_undone(self, form: PromptBeforeEdits) -> Usage:
        """What an edit removed goes back into the price class in which its block fell."""
        reported, sizes = self._opening, self._reported
        uncached, read, short, long, _ = astuple(reported)
        read += form.removed.through(sizes.hit)
        for block, tokens in form.removals:
            if block <= sizes.hit:
                continue
            middle = (sizes.tokens_at(block - 1) + sizes.tokens_at(block)) / 2
            if reported.cache_write_1h and middle <= reported.cache_read + reported.cache_write_1h:
                long += tokens
            elif reported.cache_write_5m and middle <= reported.cache_read + reported.cache_write:
                short += tokens
            elif middle <= reported.cache_read:
                read += tokens
            else:
                uncached += tokens
        return Usage(uncached, read, short, long)


def _use(cache: Cache, forecast: CacheForecast, sizes: BlockSizes, model: Model) -> CacheUse:
    blocks = {forecast.hit, *(marker.block for marker in forecast.markers)} - {NOWHERE}
    tokens = {block: sizes.tokens_at(block) for block in blocks}
    return CacheUse(cache, forecast, {b: n for b, n in tokens.items() if n >= model.min_cacheable})


def _reported_hit(plan: Plan, opening: Usage) -> int:
    """Where upstream's read ended: as predicted, or else at the block nearest to its size."""
    read = opening.cache_read
    if not read:
        return NOWHERE
    if abs(read - plan.forecast.hit_tokens) <= read * _READ_DOUBT:
        return plan.forecast.hit
    size_at, last = plan.variant.content.size_at, len(plan.context.prompt.blocks) - 1
    wanted = size_at(last) * read / opening.prompt
    above = bisect_left(range(last), wanted, key=size_at)
    return min(above, max(above - 1, 0), key=lambda block: abs(size_at(block) - wanted))


def _more(usage: Usage, tokens: int) -> Usage:
    """Adds tokens to the front of the prompt."""
    parts = ("cache_read", "cache_write_1h", "cache_write_5m")
    part = next((name for name in parts if getattr(usage, name)), "input")
    return replace(usage, **{part: getattr(usage, part) + tokens})


def _less(usage: Usage, tokens: int) -> Usage:
    """Takes tokens off the front of the prompt."""
    parts = []
    for part in (usage.cache_read, usage.cache_write_1h, usage.cache_write_5m, usage.input):
        parts.append(max(part - tokens, 0))
        tokens = max(tokens - part, 0)
    read, long, short, uncached = parts
    return Usage(uncached, read, short, long)
