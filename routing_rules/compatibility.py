"""Whether a model would accept a request that was written for another."""

from dataclasses import dataclass

from routing_rules.models import Model

_CLEAR_THINKING = "clear_thinking_20251015"
_CLEAR_TOOL_USES = "clear_tool_uses_20250919"
_COMPACT = "compact_20260112"
_LONG_CONTEXT_BETA = "context-1m-"


@dataclass(frozen=True, slots=True)
class Needs:
    """What a request asks of a model."""

    prompt_tokens: int = 0
    """As the model in question counts them."""
    max_tokens: int = 0
    thinking: str | None = None
    """The type, or None if `thinking` is omitted."""
    effort: str | None = None
    per_message_effort: bool = False
    forced_tool_choice: bool = False
    prefill: bool = False
    sampling: bool = False
    system_messages: bool = False
    compaction: bool = False
    context_edits: frozenset[str] = frozenset()
    fast: bool = False
    inference_geo: bool = False
    tool_types: frozenset[str] = frozenset()
    """Anthropic-defined types only."""
    fallbacks: bool = False
    media_count: int = 0
    betas: frozenset[str] = frozenset()


def refusal(model: Model, needs: Needs) -> str | None:
    """Why the model would refuse the request or overflow, or None. In doubt, it would.

    A reason never quotes the request, so it is safe in a header, a label or the ledger.
    """
    return (
        _size(model, needs)
        or _features(model, needs)
        or _thinking(model, needs)
        or _combinations(model, needs)
        or _tools(model, needs)
    )


def _size(model: Model, needs: Needs) -> str | None:
    if needs.prompt_tokens > model.window:
        return "the prompt is longer than its window"
    if needs.max_tokens > model.max_output:
        return "max_tokens is above its limit"
    if needs.prompt_tokens + needs.max_tokens > model.window:
        return "the reply could overflow its window"
    if needs.media_count > model.max_media:
        return "too many images or PDF pages"
    if model.window < 1_000_000 and any(b.startswith(_LONG_CONTEXT_BETA) for b in needs.betas):
        return "no long-context beta"
    return None


def _features(model: Model, needs: Needs) -> str | None:
    features = (
        (needs.per_message_effort, model.per_message_effort, "no per-message effort"),
        (needs.forced_tool_choice, model.forced_tool_choice, "no forced tool choice"),
        (needs.prefill, model.prefill, "no assistant prefill"),
        (needs.sampling, model.sampling, "no sampling parameters"),
        (needs.system_messages, model.system_messages, "no system messages"),
        (needs.compaction or _COMPACT in needs.context_edits, model.compaction, "no compaction"),
        (needs.fast, model.fast, "no fast mode"),
        (needs.inference_geo, model.inference_geo, "no inference_geo"),
        (needs.fallbacks, model.fallbacks, "no server-side fallbacks"),
    )
    for needed, offered, reason in features:
        if needed and not offered:
            return reason
    if not needs.context_edits <= {_CLEAR_THINKING, _CLEAR_TOOL_USES, _COMPACT}:
        return "an unknown context edit"
    return None


def _thinking(model: Model, needs: Needs) -> str | None:
    if needs.thinking is not None and needs.thinking not in model.thinking_types:
        return "no thinking of this type"
    if needs.effort is not None and needs.effort not in model.efforts:
        return "no effort of this level"
    return None


def _combinations(model: Model, needs: Needs) -> str | None:
    """Features that the model accepts one at a time, but not together."""
    if needs.thinking is None:
        thinks = model.thinks_by_default
    else:
        thinks = needs.thinking in ("adaptive", "enabled")
    if needs.thinking == "enabled" and (needs.forced_tool_choice or needs.prefill):
        return "no forced tool choice or prefill with a thinking budget"
    if thinks:
        return "no sampling parameters while thinking" if needs.sampling else None
    if _CLEAR_THINKING in needs.context_edits:
        return "no clearing of thinking while thinking is off"
    if model.thinking_off_limits_effort and (
        needs.effort in ("xhigh", "max") or needs.per_message_effort
    ):
        return "no raised or per-message effort while thinking is off"
    return None


def _tools(model: Model, needs: Needs) -> str | None:
    # Which advisors a model accepts depends on the pair, which the tool's type does not tell.
    if any(tool_type.startswith("advisor_") for tool_type in needs.tool_types):
        return "its advisor might not be accepted"
    if needs.tool_types.difference(model.tool_types, model.computer_tools):
        return "a tool type that it is not known to accept"
    return None
