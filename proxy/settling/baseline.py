"""How a prompt would have been billed without each lever, scaled to what upstream reported.

The levers are added one at a time to the client's own request. Where a step would have left the
cache as it really was, the reported usage stands in for our model of it: so a request that we did
not change saves exactly nothing, whatever the provider's cache did.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from proxy.ledger.record import LEVERS, Lever, Usage
from proxy.planning.planner import Plan
from proxy.planning.shadow import NOWHERE, Forecast, Ruler, split
from proxy.planning.situation import Situation
from proxy.planning.state import View
from proxy.prompt.prompt import Marker
from routing_rules.catalogue import Model

_SCALE_LIMITS = (0.8, 2.2)
"""Beyond these, the gap between estimate and bill is something other than text."""
_READ_DOUBT = 0.1


class Comparison(NamedTuple):
    without: dict[Lever, Usage]
    """On the requested model, without that lever or later ones. Absent if it changed nothing."""
    tokens_saved: dict[str, int]


def compare(plan: Plan, model: Model, requested: Model, opening: Usage, now: float) -> Comparison:
    """Also records the request in each view's shadow cache."""
    bench = _Bench(plan, model, requested, opening)
    situation, actual = plan.situation, plan.cache.forecast
    never_routed = not (plan.is_routed or situation.conversation.ever_routed)
    forecasts: dict[View, Forecast] = {
        "client": bench.forecast("client", situation.prompt.client_markers, situation.arrived),
        "marked": bench.forecast("marked", plan.cache.placement.markers, situation.arrived),
        "kept": bench.forecast(
            "kept", actual.markers, situation.now, plan.cache.raised and never_routed
        ),
    }
    client, marked, kept = forecasts.values()
    differs = (
        client.shape != marked.shape,
        marked.shape != kept.shape,
        bool(situation.rewrites),
        False,
        kept.shape != actual.shape,
    )
    steps = ((client, True), (marked, True), (kept, True), (kept, False), (kept, False))
    without = {
        lever: bench.usage(forecast, original)
        for lever, (forecast, original), changed in zip(LEVERS, steps, differs, strict=True)
        if changed
    }
    if situation.prompt.thread != "continue":
        for view, forecast in forecasts.items():
            bench.record(view, requested, forecast, bench.ruler(forecast, original=True), now)
        bench.record("actual", model, actual, bench.actual_ruler, now)
    saved: dict[str, int] = {}
    for rewrite in situation.rewrites:
        saved[rewrite.format] = saved.get(rewrite.format, 0) + bench.billed(rewrite.tokens_saved)
    return Comparison(without, saved)


class _Bench:
    def __init__(self, plan: Plan, model: Model, requested: Model, opening: Usage) -> None:
        self._situation = situation = plan.situation
        self._actual = actual = plan.cache.forecast
        self._requested = requested
        self._opening = opening
        self._last = len(situation.prompt.blocks) - 1
        self._in_thread = situation.prompt.thread == "continue"
        tokenizers = requested.token_scale / model.token_scale
        thoughts = _thoughts(situation, model, requested)
        measured = _text_scale(opening.prompt, situation.size_as_sent(self._last), thoughts)
        scale = situation.scale if self._in_thread else measured
        self._scale = min(max(scale, _SCALE_LIMITS[0]), _SCALE_LIMITS[1]) * tokenizers
        # Thinking that the provider dropped unbilled, and the requested model would have read.
        unread = sum(t.reported or self.billed(t.estimated) for t in thoughts if not t.is_read)
        self._total = round(opening.prompt * tokenizers) + (0 if model is requested else unread)
        hit = actual.hit if self._in_thread else _reported_hit(situation, actual, opening)
        self.actual_ruler = Ruler(
            situation.size_as_sent, self._last, hit, opening.cache_read, opening.prompt
        )

    def billed(self, estimated: int) -> int:
        return round(estimated * self._scale)

    def forecast(
        self, view: View, markers: Sequence[Marker], at: float, raising_rewrites: bool = False
    ) -> Forecast:
        if self._in_thread:
            return Forecast(self._requested.id, markers)
        cache = self._situation.cache(view, self._requested.id)
        return cache.forecast(self._situation.prompt, markers, at, raising_rewrites)

    def usage(self, forecast: Forecast, original: bool) -> Usage:
        same_model = forecast.model == self._actual.model or self._in_thread
        if same_model and forecast.shape[1:] == self._actual.shape[1:]:
            return self._reported_with_rewrites_undone() if original else self._opening
        return split(forecast, self.ruler(forecast, original), self._requested.min_cacheable)

    def ruler(self, forecast: Forecast, original: bool) -> Ruler:
        situation = self._situation
        size_at = situation.prompt.sizes.__getitem__ if original else situation.size_as_sent
        total = self._total + (self._removed(self._last) if original else 0)
        hit, read = forecast.hit, forecast.hit_tokens
        actual, reported = self._actual, self.actual_ruler
        is_shared = hit == actual.hit or reported.hit > max(hit, actual.hit)
        if forecast.markers and forecast.model == actual.model and is_shared:
            # Whatever surprise the provider's cache had for us, it had for the client too.
            hit = min(reported.hit, forecast.markers[-1].block)
            reach = size_at(forecast.markers[-1].block) / max(size_at(self._last), 1)
            read = reported.read if hit == reported.hit else reported.tokens_at(hit)
            read += self._removed(hit)
            read = read if hit != NOWHERE else min(read, round(total * reach))
        read -= 0 if original else self._removed(hit)
        return Ruler(size_at, self._last, hit, min(max(read, 0), total), total)

    def record(
        self, view: View, model: Model, forecast: Forecast, ruler: Ruler, now: float
    ) -> None:
        situation = self._situation
        blocks = {forecast.hit, *(marker.block for marker in forecast.markers)} - {NOWHERE}
        sizes = {block: ruler.tokens_at(block) for block in blocks}
        cacheable = {block: size for block, size in sizes.items() if size >= model.min_cacheable}
        entries = situation.cache(view, model.id).record(
            situation.prompt, forecast, cacheable, situation.now, now
        )
        situation.conversation.footprints.setdefault(view, {})[model.id] = entries

    def _removed(self, block: int) -> int:
        rewrites = self._situation.rewrites
        return self.billed(sum(r.tokens_saved for r in rewrites if r.block <= block))

    def _reported_with_rewrites_undone(self) -> Usage:
        """Each payload's tokens go back into the price class in which the payload fell."""
        reported, ruler = self._opening, self.actual_ruler
        uncached, read, short, long, _ = astuple(reported)
        for rewrite in self._situation.rewrites:
            middle = (ruler.tokens_at(rewrite.block - 1) + ruler.tokens_at(rewrite.block)) / 2
            tokens = self.billed(rewrite.tokens_saved)
            if rewrite.block <= ruler.hit:
                read += tokens
            elif middle <= reported.cache_read + reported.cache_write_1h:
                long += tokens if reported.cache_write_1h else 0
                read += 0 if reported.cache_write_1h else tokens
            elif middle <= reported.cache_read + reported.cache_write:
                short += tokens
            else:
                uncached += tokens
        return Usage(uncached, read, short, long)


def _reported_hit(situation: Situation, forecast: Forecast, opening: Usage) -> int:
    """Where upstream's read ended: as predicted, or else at the block nearest to its size."""
    read = opening.cache_read
    if not read:
        return NOWHERE
    if abs(read - forecast.hit_tokens) <= read * _READ_DOUBT:
        return forecast.hit
    size_at, last = situation.size_as_sent, len(situation.prompt.blocks) - 1
    wanted = size_at(last) * read / opening.prompt
    above = bisect_left(range(last), wanted, key=size_at)
    return min(above, max(above - 1, 0), key=lambda block: abs(size_at(block) - wanted))


class _Thought(NamedTuple):
    """One answer's thinking."""

    estimated: int
    reported: int
    """As it was billed when it was produced, or 0 if that is not known."""
    is_read: bool


def _thoughts(situation: Situation, model: Model, requested: Model) -> list[_Thought]:
    prompt, known = situation.prompt, situation.conversation.thinking
    estimates: dict[int, int] = {}
    for block in prompt.thinking_blocks:
        section = prompt.section_of(block)
        estimates[section] = estimates.get(section, 0) + prompt.blocks[block].tokens
    thoughts = []
    for section, estimate in estimates.items():
        producer, reported = known.get(section, (requested.id, 0))
        is_read = model.reads_thinking_of((situation.known(producer) or requested).id)
        thoughts.append(_Thought(estimate, reported, is_read))
    return thoughts


def _text_scale(billed: int, estimated: int, thoughts: list[_Thought]) -> float:
    """Billed tokens per estimated one. Hidden thinking is left out, or it would inflate savings."""
    for thought in thoughts:
        if thought.reported or not thought.is_read:
            estimated -= thought.estimated
            billed -= thought.reported if thought.is_read else 0
    return billed / max(estimated, 1)
