"""The most that a call is expected to cost, which is reserved while it is in flight."""

from proxy.accounting.keepalive import KeepaliveTarget
from proxy.ledger.record import CallRecord, Usage
from proxy.planning.context import RequestContext
from proxy.planning.prices import usage_usd
from proxy.prompt.spans import model_named_in
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.vocabulary import AUTO

_SIZE_MARGIN = 1.25
_BYTES_PER_TOKEN = 2


def for_request(context: RequestContext) -> float:
    """On the requested model, since a routed request can fall back to it."""
    prompt, ruleset = context.prompt, context.ruleset
    names = [context.requested]
    if prompt.model.lower() == AUTO:
        names += ruleset.rules.tiers.values()
    tokens = round(context.prompt_tokens * _SIZE_MARGIN)
    if prompt.thread == "continue" and context.conversation.last_prompt:
        tokens += context.conversation.last_prompt.billed_tokens
    asked = prompt.setting("max_tokens")
    costs = []
    for model in (_priced(name, ruleset) for name in names):
        output = min(asked, model.max_output) if isinstance(asked, int) else model.max_output
        factor = model.fast_multiplier if prompt.setting("speed") == "fast" else 1.0
        costs.append(factor * _uncached_usd(model, tokens, max(output, 0)))
    return max(costs) * ruleset.catalogue.geo_multiplier(str(prompt.setting("inference_geo")))


def for_unread(body: bytes, ruleset: RuleSet) -> float:
    model = _priced(model_named_in(body), ruleset)
    return _uncached_usd(model, len(body) // _BYTES_PER_TOKEN, model.max_output)


def for_keepalive(target: KeepaliveTarget, ruleset: RuleSet) -> float:
    tokens = target.lease.tokens + target.lease.uncached_tokens
    return _uncached_usd(_priced(target.model, ruleset), tokens, 0)


def counted_usd(record: CallRecord, ruleset: RuleSet) -> float:
    if record.subscription:
        return 0.0
    return record.actual_usd if record.priced else usage_usd(_top_tier(ruleset), record.usage)


def _uncached_usd(model: Model, prompt_tokens: int, output_tokens: int) -> float:
    return max(
        usage_usd(model, Usage(cache_write_1h=prompt_tokens, output=output_tokens)),
        usage_usd(model, Usage(input=prompt_tokens, output=output_tokens)),
    )


def _priced(name: str, ruleset: RuleSet) -> Model:
    return ruleset.catalogue.get(name) or _top_tier(ruleset)


def _top_tier(ruleset: RuleSet) -> Model:
    """It stands in for a model without a price, which would otherwise be a way round a budget."""
    model = ruleset.catalogue.get(ruleset.rules.tiers["opus"])
    assert model is not None
    return model
