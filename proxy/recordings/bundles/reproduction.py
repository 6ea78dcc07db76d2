"""Making a bundle's decisions again, and comparing them with those in its ledger records."""

import json
import math
from collections.abc import Iterator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from importlib.metadata import version
from itertools import zip_longest

import msgspec
from msgspec import Struct
from rich.console import Group, RenderableType

from proxy.gateway import Gateway
from proxy.gateway.attempt import AnyAttempt
from proxy.gateway.hooks import CaptureHooks
from proxy.http import Headers, Request, Response, Transport, TransportError, WholeResponse
from proxy.ledger.record import CallRecord
from proxy.levers.routing import Routing
from proxy.planning.context import Ceiling, Evidence, RequestContext, Rewrites
from proxy.planning.prefixes import PrefixReuse
from proxy.planning.shadow import ShadowCache
from proxy.planning.state import Choices, Conversation, Tenant
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite
from proxy.recordings.bundles.files import Bundle, BundleError
from proxy.recordings.capture.archive import Captured
from proxy.recordings.capture.format import CapturedAttempt, Checkpoint, Encoded
from proxy.reporting.display import counted, dollars, plain, table
from proxy.storage.store import memory_store
from routing_rules.loader import RuleSet
from serializers import reencode

_EXCERPT_BYTES = 40

_DIFFERENCES_SHOWN = 20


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
        return msgspec.structs.replace(
            context,
            caller=replace(context.caller.billed_as(known.subscription), tenant=tenant.id),
            purpose=known.purpose or context.purpose,
            conversation=self._conversation,
            answered_by=known.answered_by,
            tenant=tenant,
            shadow=shadow,
            choices=known.choices or Choices(),
            arrived=known.arrived,
            ceiling=Ceiling(*known.ceiling) if known.ceiling else None,
            evidence=known.evidence or Evidence(),
        )

    def before_plan(self, context: RequestContext) -> RequestContext:
        standing = [_again(each, context.prompt) for each in self._checkpoint.encoded]
        places = {(each.block, each.span) for each in standing}
        new = {k: r for k, r in context.rewrites.new.items() if (r.block, r.span) not in places}
        is_unrouted = self._captured.call.attempts[0].routing_barred
        return msgspec.structs.replace(
            context,
            rewrites=Rewrites(standing, new),
            trims=self._checkpoint.trims,
            efforts=self._checkpoint.efforts,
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

    def _expect(self, attempt: CapturedAttempt) -> None:
        self._now = attempt.at
        self._reuse = PrefixReuse(attempt.shared_end, attempt.reuse_chance, attempt.dropped_blocks)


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


class Difference(Struct):
    request: int
    """Counted from 1."""
    call: str
    what: str
    recorded: str
    replayed: str


class Reproduction(Struct, kw_only=True):
    conversations: list[str]
    rules: list[str]
    requests: int
    checked: int = 0
    matched: int = 0
    matches: bool = False
    keepalives: int
    actual_usd: float
    baseline_usd: float
    differences: list[Difference] = []
    notes: list[str] = []


async def reproduce(bundle: Bundle) -> Reproduction:
    """Each request starts from its own checkpoint, so one difference does not cause the next."""
    records = bundle.records.values()
    result = Reproduction(
        conversations=bundle.header.conversations,
        rules=list(dict.fromkeys(f"{r.name} (revision {r.revision})" for r in bundle.rules)),
        requests=len(bundle.requests),
        keepalives=sum(record.kind == "keepalive" for record in records),
        actual_usd=math.fsum(record.actual_usd for record in records),
        baseline_usd=math.fsum(record.baseline_usd for record in records),
    )
    player = BundlePlayer()
    async with (
        aclosing(memory_store()) as store,
        aclosing(
            Gateway(player, store, player.rules, player.clock, lambda _: None, witness=player)
        ) as gateway,
    ):
        for number, captured in enumerate(bundle.requests, 1):
            call = captured.call
            try:
                checkpoint = msgspec.json.decode(call.state, type=Checkpoint | None)
                if not (checkpoint and call.rules and call.attempts) or call.blanked:
                    continue
                made = await player.play(gateway, captured, checkpoint, bundle.rules[call.rules])
            except (ValueError, TypeError) as error:
                raise BundleError(f"request {number} is damaged: {error}") from None
            found = [Difference(number, *each) for each in _compare(bundle, captured, made)]
            result.checked += 1
            result.matched += not found
            result.differences += found
    result.matches = 0 < result.checked == result.matched
    result.notes = list(_notes(bundle, result))
    return result


def _compare(
    bundle: Bundle, captured: Captured, made: list[tuple[CallRecord, Request]]
) -> Iterator[tuple[str, str, str, str]]:
    attempts = captured.call.attempts
    if len(made) != len(attempts):
        yield attempts[0].id, "upstream calls", str(len(attempts)), str(len(made))
    for attempt, (again, sent) in zip(attempts, made, strict=False):
        if record := bundle.records.get(attempt.id):
            is_own = not _fell_back(record)
            before, after = _facts(record, is_own), _facts(again, is_own)
            for what in before | after:
                if before.get(what) != after.get(what):
                    yield attempt.id, what, before.get(what, "-"), after.get(what, "-")
        betas = ",".join(sent.headers.getall("anthropic-beta", ()))
        if betas != attempt.betas:
            yield attempt.id, "betas", attempt.betas, betas
        assert isinstance(sent.body, bytes)
        if sent.body != (body := captured.parts.body(attempt.sent)):
            at = next(n for n, (a, b) in enumerate(zip_longest(body, sent.body)) if a != b)
            was, now = (b[at:][:_EXCERPT_BYTES].decode(errors="replace") for b in (body, sent.body))
            yield attempt.id, f"request as sent, from byte {at}", was, now


def _facts(record: CallRecord, is_own: bool) -> dict[str, str]:
    """Which provider answers is not the planner's decision, and a fallback has its own prices."""
    facts = {"rule": record.rule, "trims": ", ".join(trim.strategy for trim in record.trims)}
    for decision in record.decisions:
        if decision.topic != "upstream" and (is_own or decision.topic != "keepalive"):
            facts[decision.topic] = f"{facts.get(decision.topic, '')} {decision.choice}".strip()
    if is_own:
        facts["model"] = record.model
        facts["cost"] = f"${record.actual_usd:.6f}"
        facts["baseline"] = f"${record.baseline_usd:.6f}"
    return facts


def _fell_back(record: CallRecord) -> bool:
    return any(d.topic == "upstream" and d.options for d in record.decisions)


def _notes(bundle: Bundle, result: Reproduction) -> Iterator[str]:
    calls = [each.call for each in bundle.requests]
    attempts = {attempt.id for call in calls for attempt in call.attempts}
    booked = {record.id for record in bundle.records.values() if record.kind == "request"}
    blanked = sum(call.blanked for call in calls)
    counts = {
        "Requests not checked, because a credential was taken out of the prompt": blanked,
        "Requests not checked, because they went through unread": (
            result.requests - result.checked - blanked
        ),
        "Calls that are in the ledger but were not captured": len(booked - attempts),
        "Calls with no ledger record, checked only for what was sent": len(attempts - booked),
    }
    yield from (f"{what}: {count}." for what, count in counts.items() if count)
    if bundle.header.tokenthrift != (own := version("tokenthrift")):
        yield (
            f"Exported by version {bundle.header.tokenthrift}. This is {own}, whose planner, prices"
            " and classifier may differ."
        )


def render(result: Reproduction) -> RenderableType:
    traffic = f"{counted(result.requests, 'request')}, {counted(result.keepalives, 'keep-alive')}"
    bill = f"{dollars(result.actual_usd)}, against a baseline of {dollars(result.baseline_usd)}"
    lines: list[RenderableType] = [
        plain(f"Conversation  {', '.join(result.conversations)}"),
        plain(f"Rules         {', '.join(result.rules)}"),
        plain(f"Booked        {traffic}: {bill}"),
    ]
    tally = f"{result.matched} of {counted(result.checked, 'request')}"
    if result.matches:
        lines.append(plain(f"The decisions match: {tally} reproduced.", "green"))
    elif result.checked:
        lines.append(plain(f"The decisions differ: {tally} reproduced.", "red"))
        rows = table("Request", "Call", "What", "Recorded", "Replayed", figures=())
        for d in result.differences[:_DIFFERENCES_SHOWN]:
            rows.add_row(*map(plain, (str(d.request), d.call, d.what, d.recorded, d.replayed)))
        lines.append(rows)
        if (more := len(result.differences) - _DIFFERENCES_SHOWN) > 0:
            lines.append(plain(f"--json lists the other {more}."))
    else:
        lines.append(plain("No request could be checked.", "red"))
    return Group(*lines, *(plain(note, "dim") for note in result.notes))
