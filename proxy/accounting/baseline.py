"""How a prompt would have been billed without each lever, scaled to what upstream reported.

The levers are added one at a time to the client's own request. Where a step would have left the
cache as it really was, the reported usage stands in for our model of it: so a request that we did
not change saves exactly nothing, whatever the provider's cache did.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from proxy.accounting.sizes import Form, Sizes
from proxy.ledger.record import LEVERS, Lever, Usage
from proxy.planning.context import RequestContext
from proxy.planning.plan import Plan
from proxy.planning.shadow import NOWHERE, BlockSizes, Cache, CacheForecast, split
from proxy.planning.state import Entry, View
from proxy.prompt.prompt import Marker
from routing_rules.catalogue import Model

_READ_DOUBT = 0.1


class Comparison(NamedTuple):
    without: dict[Lever, Usage]
    """On the requested model, without that lever or later ones. Absent if it changed nothing."""
    tokens_saved: dict[str, int]
    tokens_trimmed: int


class _Step(NamedTuple):
    """The request with some of the levers applied."""

    cache: Cache
    forecast: CacheForecast
    form: Form


def compare(plan: Plan, model: Model, requested: Model, opening: Usage, now: float) -> Comparison:
    """Also records the request in each view's shadow cache."""
    context, actual = plan.context, plan.cache.forecast
    bench = _Bench(plan, model, requested, opening)
    is_trimmed = bool(context.trimmed.cuts)
    # Only a TTL that was really raised on this model can have cost it a rewrite.
    raised = plan.cache.raised and not (plan.is_routed or context.conversation.ever_routed)

    client = bench.step("client", context.prompt.client_markers, context.arrived)
    marked = bench.step("marked", plan.cache.placement.markers, context.arrived)
    kept = bench.step("kept", actual.markers, context.now, raised and not is_trimmed)
    trimmed = bench.step("kept", actual.markers, context.now, raised, True) if is_trimmed else kept
    before = (
        client,
        marked,
        kept,
        kept._replace(form=Form.ENCODED),
        trimmed._replace(form=Form.SENT),
    )
    changed = (
        client.forecast.shape != marked.forecast.shape,
        marked.forecast.shape != kept.forecast.shape,
        bool(context.rewrites),
        is_trimmed,
        trimmed.forecast.shape != actual.shape or bool(bench.sizes.removals[Form.SENT]),
    )
    without = {
        lever: bench.usage(step)
        for lever, step, is_changed in zip(LEVERS, before, changed, strict=True)
        if is_changed
    }
    if context.prompt.thread != "continue":
        bench.record([client, marked, kept, *([trimmed] if is_trimmed else [])], now)
    return Comparison(without, bench.sizes.saved_by_format, bench.sizes.trimmed)


class _Bench:
    def __init__(self, plan: Plan, model: Model, requested: Model, opening: Usage) -> None:
        self._context = context = plan.context
        self._actual = actual = plan.cache.forecast
        self._model = model
        self._requested = requested
        self._opening = opening
        self._last = len(context.prompt.blocks) - 1
        self._in_thread = context.prompt.thread == "continue"
        self.sizes = Sizes(context, model, requested, opening)
        hit = actual.hit if self._in_thread else _reported_hit(context, actual, opening)
        self._actual_ruler = BlockSizes(
            context.size_as_sent, self._last, hit, opening.cache_read, opening.prompt
        )

    def step(
        self,
        view: View,
        markers: Sequence[Marker],
        at: float,
        raising_rewrites: bool = False,
        trimmed: bool = False,
    ) -> _Step:
        cache = self._context.cache(view, self._requested.id, trimmed)
        if self._in_thread:
            return _Step(cache, CacheForecast(cache.model, markers), Form.ORIGINAL)
        forecast = cache.forecast(self._context.prompt, markers, at, raising_rewrites)
        return _Step(cache, forecast, Form.ORIGINAL)

    def usage(self, step: _Step) -> Usage:
        forecast = step.forecast
        same_model = forecast.model == self._actual.model or self._in_thread
        if same_model and forecast.shape[1:] == self._actual.shape[1:]:
            usage = self._reported_with_edits_undone(step.form)
        else:
            usage = split(forecast, self._ruler(step), self._requested.min_cacheable)
        return _less(usage, self.sizes.beyond_compaction(step.form))

    def record(self, steps: list[_Step], now: float) -> None:
        """Entries are kept at their original size, except in the actual view."""
        footprints: dict[tuple[View, str], list[Entry]] = {}
        actual = _Step(self._context.cache("actual", self._model.id), self._actual, Form.SENT)
        for step in (*steps, actual):
            model = self._model if step is actual else self._requested
            ruler = self._actual_ruler if step is actual else self._ruler(step)
            blocks = {step.forecast.hit, *(marker.block for marker in step.forecast.markers)}
            sizes = {block: ruler.tokens_at(block) for block in blocks - {NOWHERE}}
            cacheable = {block: n for block, n in sizes.items() if n >= model.min_cacheable}
            entries = step.cache.record(step.forecast, cacheable, self._context.now, now)
            known = footprints.setdefault((step.cache.view, model.id), [])
            known += [entry for entry in entries if entry not in known]
        for (view, model_id), entries in footprints.items():
            self._context.conversation.footprints.setdefault(view, {})[model_id] = entries

    def _ruler(self, step: _Step) -> BlockSizes:
        context, sizes, forecast = self._context, self.sizes, step.forecast
        is_as_sent = step.form is Form.SENT
        size_at = context.size_as_sent if is_as_sent else context.prompt.sizes.__getitem__
        total, hit = sizes.total(step.form), forecast.hit
        actual, reported = self._actual, self._actual_ruler
        is_comparable = forecast.markers and forecast.model == actual.model
        if is_comparable and (hit == actual.hit or reported.hit > max(hit, actual.hit)):
            # Whatever surprise the provider's cache had for us, it had for the client too.
            hit = min(reported.hit, forecast.markers[-1].block)
            read = reported.read if hit == reported.hit else reported.tokens_at(hit)
            reach = size_at(forecast.markers[-1].block) / max(size_at(self._last), 1)
            read = read if hit != NOWHERE else min(read, round(total * reach))
        else:
            read = forecast.hit_tokens - sizes.more_than_sent(Form.ORIGINAL, hit)
        read += sizes.more_than_sent(step.form, hit)
        return BlockSizes(size_at, self._last, hit, min(max(read, 0), total), total)

    def _reported_with_edits_undone(self, form: Form) -> Usage:
        """What an edit removed goes back into the price class in which its block fell."""
        reported, ruler = self._opening, self._actual_ruler
        uncached, read, short, long, _ = astuple(reported)
        read += self.sizes.more_than_sent(form, ruler.hit)
        for block, tokens in self.sizes.removals[form]:
            if block <= ruler.hit:
                continue
            middle = (ruler.tokens_at(block - 1) + ruler.tokens_at(block)) / 2
            if reported.cache_write_1h and middle <= reported.cache_read + reported.cache_write_1h:
                long += tokens
            elif reported.cache_write_5m and middle <= reported.cache_read + reported.cache_write:
                short += tokens
            elif middle <= reported.cache_read:
                read += tokens
            else:
                uncached += tokens
        return Usage(uncached, read, short, long)


def _reported_hit(context: RequestContext, forecast: CacheForecast, opening: Usage) -> int:
    """Where upstream's read ended: as predicted, or else at the block nearest to its size."""
    read = opening.cache_read
    if not read:
        return NOWHERE
    if abs(read - forecast.hit_tokens) <= read * _READ_DOUBT:
        return forecast.hit
    size_at, last = context.size_as_sent, len(context.prompt.blocks) - 1
    wanted = size_at(last) * read / opening.prompt
    above = bisect_left(range(last), wanted, key=size_at)
    return min(above, max(above - 1, 0), key=lambda block: abs(size_at(block) - wanted))


def _less(usage: Usage, tokens: int) -> Usage:
    """Takes tokens off the front of the prompt."""
    parts = []
    for part in (usage.cache_read, usage.cache_write_1h, usage.cache_write_5m, usage.input):
        parts.append(max(part - tokens, 0))
        tokens = max(tokens - part, 0)
    read, long, short, uncached = parts
    return Usage(uncached, read, short, long)
