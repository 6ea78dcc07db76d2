"""What to assume of a conversation that is seen for the first time."""

from typing import Literal

from xxhash import xxh3_64_intdigest

from proxy.planning.context import RequestContext
from proxy.planning.loss_limit import TrafficKind
from proxy.planning.state import Entry
from proxy.prompt.clients import is_headless
from proxy.prompt.prompt import FIRST_MESSAGE
from proxy.prompt.user_agents import CLAUDE_CODE_CLIENTS
from routing_rules.catalogue import Model

_ATTENDED_OPENING_TOKENS = 12_000
"""Interactive coding agents open with at least this much system prompt and tools."""
_ATTENDED_CLIENTS = (*CLAUDE_CODE_CLIENTS, "opencode", "codex")


def holdout_arm(context: RequestContext) -> Literal["", "holdout", "treated"]:
    """The arm is drawn once for a whole session, so that work cannot move between the arms."""
    share, caller = context.rules.holdout, context.caller
    if not share or context.rules.observe or caller.bypass:
        return ""
    session = caller.root_session
    draw = xxh3_64_intdigest(repr((caller.tenant, session or context.conversation.id)).encode())
    return "holdout" if draw / 2**64 < share else "treated"


def looks_attended(context: RequestContext) -> bool:
    """Whether a person seems to be at the keyboard, and so pauses are likely."""
    if context.purpose.role != "main" or is_headless(context.caller):
        return False
    if context.caller.client in _ATTENDED_CLIENTS:
        return True
    caches_itself = bool(context.prompt.client_markers)
    return caches_itself and context.prompt_tokens >= _ATTENDED_OPENING_TOKENS


def traffic_kind(context: RequestContext) -> TrafficKind:
    if context.conversation.attended:
        return "interactive sessions"
    return "agents with tools" if context.prompt.tool_names else "requests without tools"


def presumed_entry(context: RequestContext, model: Model) -> Entry | None:
    """The entry that a caching client probably has, if it joins in mid-conversation.

    Assuming none would make a switch look free, and would flatter the savings.
    """
    prompt, markers = context.prompt, context.prompt.client_markers
    if prompt.is_opening or prompt.thread or not markers:
        return None
    block, last = prompt.markable_at_or_before(prompt.previous_end), markers[-1]
    cache = context.cache("client", model.id, prompt.prefix_key)
    is_known = cache.forecast(prompt, markers, context.now).hit >= prompt.starts[FIRST_MESSAGE]
    if block is None or last.block <= block or is_known:
        return None
    tokens, expires = round(prompt.sizes[block] * context.scale), context.now + last.ttl
    entry = Entry(prompt.prefix_key(block), block, tokens, last.ttl, expires, context.arrived)
    return entry if tokens >= model.min_cacheable else None
