"""Recording the planner's inputs while the gateway serves a request."""

from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from proxy.gateway.attempt import AnyAttempt
from proxy.gateway.hooks import CaptureHooks
from proxy.planning.context import RequestContext
from proxy.planning.context_history import ContextHistory
from proxy.planning.shadow import Lookups
from proxy.recordings.capture.format import Cached, Checkpoint, Encoded
from routing_rules.loader import RuleSet


@dataclass(slots=True)
class Inputs:
    """What has been recorded of one request so far."""

    checkpoint: Checkpoint | None = None
    ruleset: RuleSet | None = None
    tenant: str = ""
    lookups: Lookups = field(default_factory=dict)
    attempts: list[AnyAttempt] = field(default_factory=list)

    def checkpoint_json(self) -> Raw:
        if self.checkpoint:
            self.checkpoint.cached = [
                Cached(view, model, entry)
                for (tenant, view, model, _), entry in self.lookups.copy().items()
                if entry and tenant == self.tenant
            ]
        return Raw(msgspec.json.encode(self.checkpoint))


current_inputs: ContextVar[Inputs] = ContextVar("current_inputs")
"""Set by the capture in front of the gateway, for the request that it is passing on."""


class RecordingHooks(CaptureHooks):
    """The hooks that fill in `current_inputs`."""

    def on_request(self, context: RequestContext) -> RequestContext:
        inputs = current_inputs.get(None)
        if inputs is None:
            return context
        # No decision rests on the history, which is large and can hold paths.
        conversation = replace(context.conversation, history=ContextHistory())
        inputs.ruleset, inputs.tenant = context.ruleset, context.tenant.id
        inputs.checkpoint = Checkpoint(
            context.arrived,
            Raw(msgspec.json.encode(context.tenant)),
            Raw(msgspec.json.encode(conversation)),
            context.answered_by,
            context.caller.may_be_subscription,
            context.ceiling,
            choices=copy(context.choices),
            purpose=context.purpose if context.purpose.follows_parent else None,
            evidence=context.evidence if any(context.evidence) else None,
        )
        return replace(context, shadow=context.shadow.logging_to(inputs.lookups))

    def before_plan(self, context: RequestContext) -> RequestContext:
        if (inputs := current_inputs.get(None)) and inputs.checkpoint:
            inputs.checkpoint.trims = list(context.trims)
            inputs.checkpoint.efforts = list(context.efforts)
            inputs.checkpoint.encoded = [
                Encoded(each.block, each.span, each.encoder, each.tokens_saved)
                for each in context.rewrites.standing
            ]
        return context

    def on_attempt(self, attempt: AnyAttempt) -> None:
        if inputs := current_inputs.get(None):
            inputs.attempts.append(attempt)
