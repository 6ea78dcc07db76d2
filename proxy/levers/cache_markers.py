"""The lever that adds cache markers in the slots that the client has left free."""

from collections.abc import Iterator

from proxy.ledger.record import Decision
from proxy.levers.cache_lifetime import CacheLifetime
from proxy.planning.context import RequestContext, Restrictions
from proxy.planning.plan import Change
from proxy.planning.planner import Lever, Search
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.prompt import FIRST_MESSAGE, MAX_MARKERS, SYSTEM, Marker
from proxy.prompt.turn import in_tool_loop
from proxy.prompt.variant import Edit, Variant
from routing_rules.catalogue import Model

_SIZE_MARGIN = 1.25
"""A marker under the minimum is ignored at no cost, so an estimate that is close gets one."""
_LONGEST_TAIL_BLOCKS = 8
"""A request that drops more has gone back in its history, which is not a habit."""
_BREAK_EVEN = 0.25 / (0.25 + 0.9)
"""The chance of one read at which a write pays: it costs a quarter more, and a read 90% less."""


class CacheMarkers(Lever):
    name = "cache_markers"
    title = "Cache markers"
    remedy = (
        "Prompts were written to the cache and not read again. If this traffic is one-off"
        " requests, set `cache.markers: false`."
    )
    cache_view = "marked"
    decides_last = True
    credited_with = (CacheLifetime.name,)

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change | None:
        return self._mark(context, request) if context.rules.cache.markers else None

    def when_restricted(
        self, context: RequestContext, request: Variant, search: Search, why: Restrictions
    ) -> Change | None:
        """Under `observe`, a conversation that lives on our markers keeps them, or it goes cold."""
        is_needed = why == ("observe",) and context.conversation.ever_marked
        return self._mark(context, request) if is_needed else None

    def is_suspect(self, status: int, error: bytes) -> bool:
        return b"cache_control" in error

    def _mark(self, context: RequestContext, request: Variant) -> Change | None:
        prompt, model = context.prompt, context.known(request.model)
        if model is None or not prompt.markers_understood:
            return None
        markers, purposes = list(request.markers), []
        for purpose, block in _wanted(context, request, model, markers):
            if len(markers) >= MAX_MARKERS:
                break
            if block is None or any(marker.block == block for marker in markers):
                continue
            share = prompt.sizes[block] / max(prompt.tokens, 1)
            size = context.billed_tokens(request.content) * share
            if size * _SIZE_MARGIN < model.min_cacheable and prompt.thread != "continue":
                continue
            # A longer lifetime may not follow a shorter one.
            ttl = max([FIVE_MINUTES, *(marker.ttl for marker in markers if marker.block > block)])
            markers.append(Marker(block, ttl))
            purposes.append(purpose)
        if not purposes:
            return None
        edit = Edit(markers=tuple(sorted(markers, key=lambda marker: marker.block)))
        reason = Decision(self.name, ", ".join(purposes), "the client left it out")
        return Change(self.name, edit, (reason,))


def _wanted(
    context: RequestContext, request: Variant, model: Model, markers: list[Marker]
) -> Iterator[tuple[str, int | None]]:
    """Blocks worth marking, the most valuable first. `markers` grows as the caller takes them."""
    prompt, conversation = context.prompt, context.conversation
    end = prompt.markable_at_or_before(len(prompt.blocks) - 1)
    if prompt.thread:
        # Markers on a thread's stored tools and system would take slots from every later turn.
        known = prompt.thread == "create" or bool(context.answered_by)
        if known and not markers and not conversation.client_ever_marked:
            yield "the end", end
        return

    client_marks_turn = any(m.block >= prompt.starts[prompt.newest_turn] for m in markers)
    client_marks_head = any(m.block < prompt.starts[FIRST_MESSAGE] for m in markers)
    if not client_marks_turn and _end_will_be_read(context):
        yield "the end", end
    yield "the last entry, beyond lookback", _entry_out_of_reach(context, request, model, markers)
    if not context.extends_last and (shared := context.reuse.shared_end) is not None:
        if (kept := _before_dropped_tail(context, model, shared)) is not None:
            yield "the part before a changing tail", kept
        elif not client_marks_turn and all(shared > m.block for m in prompt.client_markers):
            yield "the shared prefix", shared
    if markers and not client_marks_head:
        # These cost nothing inside a prefix that is written anyway.
        for purpose, next_section in (("system", FIRST_MESSAGE), ("tools", SYSTEM)):
            block = prompt.markable_at_or_before(prompt.starts[next_section] - 1)
            if block is not None and any(block < marker.block for marker in markers):
                yield purpose, block


def _end_will_be_read(context: RequestContext) -> bool:
    if context.purpose.role == "fork":
        return in_tool_loop(context.prompt)
    if context.purpose.role not in ("main", "subagent"):
        return False
    return context.extends_last or context.reuse.chance >= _BREAK_EVEN


def _before_dropped_tail(context: RequestContext, model: Model, shared: int) -> int | None:
    """The last block that the next request will keep, if it drops as many as this one did.

    An entry that ends in such a tail is never read.
    """
    prompt, dropped = context.prompt, context.reuse.dropped
    if shared < prompt.starts[FIRST_MESSAGE] or not 0 < dropped <= _LONGEST_TAIL_BLOCKS:
        return None
    end = shared if prompt.is_opening else max(shared, len(prompt.blocks) - 1 - dropped)
    if (kept := prompt.markable_at_or_before(end)) is None or context.purpose.follows_parent:
        return None
    cached = max(
        (prompt.sizes[m.block] for m in prompt.client_markers if m.block <= kept), default=0
    )
    return kept if (prompt.sizes[kept] - cached) * context.scale >= model.min_cacheable else None


def _entry_out_of_reach(
    context: RequestContext, request: Variant, model: Model, markers: list[Marker]
) -> int | None:
    """The block of this conversation's warm entry, if no marker is near enough to find it."""
    prompt = context.prompt
    for entry in reversed(context.conversation.entries_on(model.id)):
        if (
            entry.expires > context.now
            and entry.block < len(prompt.blocks)
            and request.prefix_key(entry.block) == entry.key
        ):
            reached = any(entry.block in prompt.lookback(marker.block) for marker in markers)
            return None if reached or not prompt.blocks[entry.block].markable else entry.block
    return None
