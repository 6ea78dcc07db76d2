"""Where cache markers go."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.planning.context import RequestContext
from proxy.planning.sharing import BREAK_EVEN
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.prompt import FIRST_MESSAGE, MAX_MARKERS, SYSTEM, Marker
from proxy.prompt.turn import in_tool_loop
from routing_rules.catalogue import Model

_SIZE_DOUBT = 1.25
"""A marker under the minimum is ignored at no cost, so an estimate that is close gets one."""


class Placement(NamedTuple):
    markers: tuple[Marker, ...]
    """The client's and ours, in prompt order."""
    added: tuple[str, ...] = ()
    """What each of ours is for."""


def place_markers(context: RequestContext, model: Model) -> Placement:
    prompt = context.prompt
    markers = list(prompt.client_markers)
    added: list[str] = []
    if not _may_mark(context):
        return Placement(prompt.client_markers)
    for purpose, block in _wanted(context, model, markers):
        if len(markers) >= MAX_MARKERS:
            break
        if block is None or any(marker.block == block for marker in markers):
            continue
        share = prompt.sizes[block] / max(prompt.tokens, 1)
        too_small = context.prompt_tokens * share * _SIZE_DOUBT < model.min_cacheable
        if too_small and prompt.thread != "continue":
            continue
        # A longer lifetime may not follow a shorter one.
        ttl = max([FIVE_MINUTES, *(marker.ttl for marker in markers if marker.block > block)])
        markers.append(Marker(block, ttl))
        added.append(purpose)
    return Placement(tuple(sorted(markers, key=lambda marker: marker.block)), tuple(added))


def _may_mark(context: RequestContext) -> bool:
    rules, conversation = context.rules, context.conversation
    # Under `observe`, a conversation that lives on our markers keeps them, or it would go cold.
    enabled = conversation.ever_marked if rules.observe else rules.cache.markers
    return enabled and context.prompt.markers_understood and context.may_use("cache_markers")


def _wanted(
    context: RequestContext, model: Model, markers: list[Marker]
) -> Iterator[tuple[str, int | None]]:
    """Most valuable first. `markers` grows as the caller accepts them."""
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
    yield "the last entry, beyond lookback", _stranded_entry(context, model, markers)
    if not client_marks_turn and not context.extends_last:
        shared = context.sharing.shared_end(context.tenant, prompt, context.now)
        if shared is not None and all(shared > m.block for m in prompt.client_markers):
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
    if context.extends_last:
        return True
    return context.sharing.reuse_chance(context.tenant, context.prompt) >= BREAK_EVEN


def _stranded_entry(context: RequestContext, model: Model, markers: list[Marker]) -> int | None:
    """This conversation's warm entry, if no marker is near enough to find it."""
    prompt = context.prompt
    entries = context.conversation.footprints.get("actual", {}).get(model.id, [])
    for entry in reversed(entries):
        if (
            entry.expires > context.now
            and entry.block < len(prompt.blocks)
            and context.trimmed.prefix_key(entry.block) == entry.key
        ):
            reached = any(entry.block in prompt.lookback(marker.block) for marker in markers)
            return None if reached or not prompt.blocks[entry.block].markable else entry.block
    return None
