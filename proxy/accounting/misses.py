"""Why a request did not read what the conversation's last one had sent, and what that cost."""

from msgspec.structs import replace

from proxy.ledger.record import CacheMiss, MissCause, Usage
from proxy.planning.context import RequestContext
from proxy.planning.plan import Plan
from proxy.planning.prices import usage_usd
from proxy.planning.state import PromptSummary
from proxy.prompt.blocks import DIGEST_SIZE
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, TOOLS, Prompt
from routing_rules.catalogue import Model

OUR_BETA = "anthropic-beta, added to lower the effort"

_FINGERPRINT_SIZE = 4
_AS_PREDICTED = 0.9
_SETTINGS = "thinking, effort, tool choice, speed, format or images"


def find_miss(plan: Plan, model: Model, opening: Usage) -> CacheMiss | None:
    """Call it before the conversation's state moves on to this request."""
    last, forecast = plan.context.conversation.last_prompt, plan.forecast
    if last is None or plan.context.prompt.thread:
        return None
    tokens = min(last.billed_tokens, opening.prompt) - opening.cache_read
    surprised = opening.cache_read < forecast.hit_tokens * _AS_PREDICTED
    if tokens < model.min_cacheable or (forecast.hit >= last.end_block and not surprised):
        return None
    cause = _foreseen(plan, model, last) if forecast.hit < last.end_block else None
    if cause is None and surprised:
        cause = _surprise(plan, last)
    if cause is None:
        return None
    as_reads = Usage(cache_read=opening.prompt)
    unread = opening.prompt - opening.cache_read
    excess = usage_usd(model, replace(opening, output=0)) - usage_usd(model, as_reads)
    return CacheMiss(*cause, tokens, excess * tokens / unread)


def _surprise(plan: Plan, last: PromptSummary) -> tuple[MissCause, str]:
    if plan.context.conversation.is_presumed_warm:
        return _expired(plan.context)
    if set(last.betas) != plan.context.caller.betas:
        return "settings_changed", "anthropic-beta"
    if last.settings != plan.context.prompt.settings_digests:
        return "settings_changed", _SETTINGS  # On some models they cost tools and system too.
    if plan.variant.betas and not plan.context.conversation.adds_effort_beta:
        return "settings_changed", OUR_BETA
    return "unexplained", "the entry should have been there"


def _foreseen(plan: Plan, model: Model, last: PromptSummary) -> tuple[MissCause, str] | None:
    context = plan.context
    conversation = context.conversation
    if conversation.model != plan.variant.model:
        return "model_changed", f"{conversation.model[:64]} to {model.id}"
    entries = conversation.entries_on(model.id)
    if entries and entries[-1].expires <= context.now:
        return _expired(context)
    if plan.new_trim:
        return "history_changed", "trimmed by the gateway"
    if not context.extends_last:
        return _change(context.prompt, last)
    if entries and entries[-1].block > plan.forecast.hit:
        if plan.variant.raises_ttl:
            return "settings_changed", "cache_control.ttl"
        if plan.forecast.markers:
            return "out_of_lookback", f"{len(context.prompt.blocks) - last.end_block} blocks on"
    return None  # That part was never marked.


def _expired(context: RequestContext) -> tuple[MissCause, str]:
    return "expired", f"after {(context.now - context.conversation.last_at) / 60:.0f} min"


def _change(prompt: Prompt, last: PromptSummary) -> tuple[MissCause, str]:
    fingerprints = b"".join(section.fingerprint for section in prompt.sections)
    section = _first_difference(fingerprints, last.fingerprints, _FINGERPRINT_SIZE)
    if section == TOOLS:
        return "tools_changed", "tools"
    if section == SYSTEM:
        digests = prompt.sections[SYSTEM].digests
        block = _first_difference(digests, last.system_digests, DIGEST_SIZE)
        return "system_changed", f"system[{block}]"
    if prompt.settings_digests != last.settings:
        return "settings_changed", _SETTINGS
    return "history_changed", f"messages[{section - FIRST_MESSAGE}]"


def _first_difference(ours: bytes, theirs: bytes, size: int) -> int:
    shared = min(len(ours), len(theirs))
    starts = range(0, shared, size)
    return next((i for i in starts if ours[i : i + size] != theirs[i : i + size]), shared) // size
