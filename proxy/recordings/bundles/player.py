"""One captured request, put to the gateway again with all that surrounded it at the time."""

import json
from copy import copy
from dataclasses import replace

import msgspec

from proxy.gateway.attempt import AnyAttempt
from proxy.gateway.hooks import CaptureHooks
from proxy.http import Headers, Request, Response, Transport, TransportError, WholeResponse
from proxy.ledger.record import CallRecord
from proxy.levers.routing import Routing
from proxy.planning.context import Ceiling, RequestContext, Rewrites
from proxy.planning.prefixes import PrefixReuse
from proxy.planning.shadow import ShadowCache
from proxy.planning.state import Conversation, Tenant
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite
from proxy.recordings.capture.archive import Captured
from proxy.recordings.capture.format import Attempt, Checkpoint, Encoded
from routing_rules.loader import RuleSet
from serializers import reencode


class BundlePlayer(CaptureHooks):
    """The gateway's hooks, clock and upstream. Upstream answers as it did, whatever is sent."""

    _captured: Captured
    _checkpoint: Checkpoint
    _ruleset: RuleSet
    _tenant: Tenant
    _conversation: Conversation

    def __init__(self) -> None:
        self._made: list[AnyAttempt] = []
        self._now, self._reuse = 0.0, PrefixReuse()

    async def play(
        self, gateway: Transport, captured: Captured, checkpoint: Checkpoint, ruleset: RuleSet
    ) -> list[tuple[CallRecord, Request]]:
        """Returns the upstream calls. Raises `ValueError` for a damaged checkpoint."""
        call, parts = self._captured = captured
        self._checkpoint, self._ruleset, self._made = checkpoint, ruleset, []
        self._tenant = msgspec.json.decode(checkpoint.tenant, type=Tenant)
        self._conversation = msgspec.json.decode(checkpoint.conversation, type=Conversation)
        self._expect(call.attempts[0])
        request = Request("POST", "/v1/messages", Headers(call.headers), parts.body(call.received))
        await (await gateway.send(request)).read()
        return [(made.account.record, made.request) for made in self._made]

    def clock(self) -> float:
        return self._now

    def rules(self) -> RuleSet:
        return self._ruleset

    def on_request(self, context: RequestContext) -> RequestContext:
        known, tenant, shadow = self._checkpoint, self._tenant, ShadowCache()
        for view, model, entry in known.cached:
            shadow.of(tenant.id, view, model, context.prompt.prefix_key).keep(copy(entry))
        return replace(
            context,
            caller=replace(context.caller, tenant=tenant.id, subscription=known.subscription),
            purpose=known.purpose or context.purpose,
            conversation=self._conversation,
            answered_by=known.answered_by,
            tenant=tenant,
            shadow=shadow,
            arrived=known.arrived,
            ceiling=Ceiling(*known.ceiling) if known.ceiling else None,
        )

    def before_plan(self, context: RequestContext) -> RequestContext:
        standing = [_again(each, context.prompt) for each in self._checkpoint.encoded]
        places = {(each.block, each.span) for each in standing}
        new = {k: r for k, r in context.rewrites.new.items() if (r.block, r.span) not in places}
        is_unrouted = self._captured.call.attempts[0].routing_barred
        return replace(
            context,
            rewrites=Rewrites(standing, new),
            trims=self._checkpoint.trims,
            withdrawn=context.withdrawn | ({Routing.name} if is_unrouted else set()),
            reuse=self._reuse,
        )

    def on_attempt(self, attempt: AnyAttempt) -> None:
        self._made.append(attempt)

    async def send(self, request: Request) -> Response:
        call, parts = self._captured
        remaining = call.attempts[len(self._made) - 1 :]
        if remaining[1:]:
            self._expect(remaining[1])
        if not remaining or not (attempt := remaining[0]).status:
            raise TransportError("no answer was recorded")
        if attempt.status != 200:
            return WholeResponse(attempt.status, Headers(), attempt.error.encode())
        return _reply(b"{}" if call.reply is None else parts.text(call.reply))

    def _expect(self, attempt: Attempt) -> None:
        self._now, self._reuse = attempt.at, PrefixReuse(attempt.shared_end, attempt.reuse_chance)


def _again(encoded: Encoded, prompt: Prompt) -> Rewrite:
    block, span, encoder, saved = encoded
    literal = msgspec.json.encode(reencode(prompt.string_at(block, span), encoder))
    return Rewrite(block, span, literal, encoder.partition("/")[0], saved, encoder)


def _reply(recorded: bytes) -> Response:
    """What was streamed is streamed again, because usage can grow between its start and its end."""
    message = json.loads(recorded)
    if "opening_usage" not in message:
        return WholeResponse(200, Headers({"content-type": "application/json"}), recorded)
    ending = {"stop_reason": message.get("stop_reason")}
    events = {
        "message_start": {"message": {"id": message.get("id"), "usage": message["opening_usage"]}},
        "message_delta": {"delta": ending, "usage": message.get("usage")},
        "message_stop": {},
    }
    stream = "".join(f"event: {name}\ndata: {json.dumps(e)}\n\n" for name, e in events.items())
    return WholeResponse(200, Headers({"content-type": "text/event-stream"}), stream.encode())
