"""Estimating what upstream may have billed for a call without reporting it.

Budgets count the estimate, and so does the loss limit for a keep-alive, so it errs on the
high side. The ledger's costs never include it.
"""

from typing import NamedTuple, Self

from msgspec.structs import astuple, replace

from proxy.ledger.record import Usage
from proxy.planning.plan import Plan
from proxy.planning.prices import usage_usd
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet

SIZE_MARGIN = 1.25
"""How much larger than our estimate a prompt is taken to be."""

_BYTES_PER_TOKEN = 2
_OUTPUT_TOKENS_PER_SECOND = 300
_OUTPUT_TOKENS_UNSEEN = 8192
"""What upstream may write ahead of its stream, and before it learns that the stream has ended."""


class Expected(NamedTuple):
    """What was known of a call's cost before it was sent."""

    prompt: Usage
    max_tokens: int | None = None
    is_streamed: bool = False
    is_fast: bool = False
    geo: str = ""

    @classmethod
    def of_plan(cls, plan: Plan) -> Self:
        prompt, last, usage = plan.context.prompt, plan.context.conversation.last_prompt, plan.usage
        if plan.model is None:
            usage = Usage(cache_write_1h=plan.context.prompt_tokens)
        if prompt.thread == "continue" and last:
            usage = replace(usage, input=usage.input + last.billed_tokens)
        asked = prompt.setting("max_tokens")
        return cls(
            Usage(*(round(tokens * SIZE_MARGIN) for tokens in astuple(usage))),
            max(asked, 0) if isinstance(asked, int) else None,
            prompt.setting("stream") is True,
            prompt.setting("speed") == "fast",
            str(prompt.setting("inference_geo")),
        )

    @classmethod
    def of_unread(cls, body_bytes: int) -> Self:
        return cls(Usage(cache_write_1h=body_bytes // _BYTES_PER_TOKEN))

    def ended_after(self, seconds: float, content_bytes: int) -> Self:
        """With no more output than a stream can have had by then. Other calls may run on."""
        if not self.is_streamed:
            return self
        written = max(round(seconds * _OUTPUT_TOKENS_PER_SECOND), content_bytes // _BYTES_PER_TOKEN)
        most = written + _OUTPUT_TOKENS_UNSEEN
        return self._replace(max_tokens=min(most, self.max_tokens or most))

    def usd_beyond(self, reported: Usage, model: Model | None, ruleset: RuleSet) -> float:
        """The most that the call is taken to have cost, less what upstream has reported."""
        model = model or top_tier(ruleset)
        output = model.max_output if self.max_tokens is None else self.max_tokens
        prompt = reported if reported.prompt else self.prompt
        most = replace(prompt, output=max(min(output, model.max_output), reported.output))
        factor = model.fast_multiplier if self.is_fast else 1.0
        factor *= ruleset.catalogue.geo_multiplier(self.geo)
        return factor * max(usage_usd(model, most) - usage_usd(model, reported), 0.0)


def top_tier(ruleset: RuleSet) -> Model:
    """It stands in for a model without a price, which would otherwise be a way round a budget."""
    model = ruleset.catalogue.get(ruleset.rules.tiers["opus"])
    assert model is not None
    return model
