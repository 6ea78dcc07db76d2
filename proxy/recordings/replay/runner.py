"""Plays recordings through the gateway that `serve` runs, with the simulator as its upstream."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from proxy.gateway import Gateway
from proxy.gateway.hooks import CaptureHooks
from proxy.http import Headers, Request, Transport
from proxy.ledger.record import CallRecord, Usage
from proxy.ledger.unsettled import Unsettled
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.planning.state import Tenant
from proxy.prompt.turn import typed_now
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.usage import ClientCache, RecordedUsage, usage_of
from proxy.recordings.replay.models import described, replayed_as
from proxy.recordings.replay.models import in_catalogue as in_catalogue
from proxy.recordings.replay.recording import (
    Calibration,
    Exchange,
    Message,
    Recording,
    Turn,
    timeline,
)
from proxy.recordings.replay.sending import Sending, request_body, token_scale
from proxy.simulator import (
    Adjustment,
    Assumptions,
    ParsedRequest,
    Reply,
    Simulator,
    hidden_thinking,
)
from proxy.storage.base import State
from proxy.storage.sqlite import SqliteDatabase
from proxy.storage.store import SqlStore
from routing_rules.loader import RuleSet
from serializers.tokens import remembered_counts

Kind = Literal["request", "keepalive"]

# The gateway passes on headers that it does not know, and repeats them in a keep-alive.
_RECORDING_HEADER = "x-replay-recording"
_TYPED_CHARACTERS = 80


@dataclass(frozen=True, slots=True)
class Client:
    """How the client differs from the recorded one. None is as recorded."""

    model: str | None = None
    cache: ClientCache | None = None
    at_most: str | None = None
    """A model that it asks for in place of any that ranks higher."""

    def asks_for(self, recorded: str) -> str:
        model = self.model or replayed_as(recorded)
        if self.at_most and (described(model).rank or 0) > (described(self.at_most).rank or 0):
            return self.at_most
        return model


@dataclass(frozen=True, slots=True)
class UpstreamCall:
    """One call as the simulator saw and billed it."""

    conversation: str
    t: float
    """Seconds from that conversation's first request."""
    kind: Kind
    usage: Usage
    usd: float
    request: int = 0
    """The place of the recorded request that led to it, from 0."""
    model: str = ""
    reported: dict[str, Any] = field(default_factory=dict, repr=False)
    """The whole of its `usage`."""


@dataclass(frozen=True, slots=True)
class Refused:
    conversation: str
    request: int
    """Counted from 1."""
    cause: str

    def __str__(self) -> str:
        return f"{self.conversation}, request {self.request}: {self.cause}"


@dataclass(slots=True)
class Played:
    """What came of one recording."""

    recording: Recording
    records: list[CallRecord] = field(default_factory=list)
    """The gateway's books."""
    calls: list[UpstreamCall] = field(default_factory=list)
    """The simulator's, kept apart from the gateway's."""
    answers: dict[int, CallRecord] = field(default_factory=dict)
    """By the place of each recorded request, the record of the call that answered it."""
    typed: dict[int, str] = field(default_factory=dict)
    """By the place of each request that begins a user turn, the start of what was typed."""

    @property
    def billed_usd(self) -> float:
        return math.fsum(call.usd for call in self.calls)


@dataclass(slots=True)
class Result:
    played: list[Played]
    refused: list[Refused] = field(default_factory=list)
    unknown_models: set[str] = field(default_factory=set)
    """Recorded models that were asked for under another name."""

    @property
    def records(self) -> list[CallRecord]:
        return [record for played in self.played for record in played.records]

    @property
    def billed_usd(self) -> float:
        return math.fsum(played.billed_usd for played in self.played)

    def by_source(self) -> dict[str, list[Played]]:
        sources: dict[str, list[Played]] = {}
        for played in self.played:
            sources.setdefault(played.recording.source, []).append(played)
        return sources


def _ignore_call(call: UpstreamCall, body: bytes) -> None:
    pass


class Setup(NamedTuple):
    """One way to play the recordings."""

    rules: RuleSet | None
    """With none there is no gateway: the client talks to the simulator itself."""
    client: Client
    on_call: Callable[[UpstreamCall, bytes], None] = _ignore_call


async def replay(
    recordings: Sequence[Recording],
    rules: RuleSet | None,
    client: Client | None = None,
    on_call: Callable[[UpstreamCall, bytes], None] = _ignore_call,
    on_exchange: Callable[[Turn], None] = lambda turn: None,
) -> Result:
    """Plays the recordings with one `Setup`."""
    setup = Setup(rules, client or Client(), on_call)
    return (await replay_together(recordings, [setup], on_exchange))[0]


async def replay_together(
    recordings: Sequence[Recording],
    setups: Sequence[Setup],
    on_exchange: Callable[[Turn], None] = lambda turn: None,
) -> list[Result]:
    """Reads each request once, and plays it with every setup. Each has a simulator of its own."""
    runs = [_Run(recordings, setup.client, setup.on_call) for setup in setups]
    async with AsyncExitStack() as stack:
        stack.enter_context(remembered_counts())
        gateways = [
            await run.open_gateway(setup.rules, stack) if setup.rules else None
            for run, setup in zip(runs, setups, strict=True)
        ]
        for turn in timeline(recordings):
            on_exchange(turn)
            for run, gateway in zip(runs, gateways, strict=True):
                await run.idle(gateway, until=turn.at)
                await run.request(gateway or run.simulator, turn)
        for run, gateway in zip(runs, gateways, strict=True):
            await run.idle(gateway, until=math.inf)
    return [run.result for run in runs]


class _StoreWithoutCalls(SqlStore):
    """A store in memory that keeps no calls, since the run has them."""

    async def commit(
        self,
        records: Sequence[CallRecord],
        states: Mapping[bytes, State],
        now: float,
        sent: Sequence[Unsettled] = (),
    ) -> None:
        await super().commit((), states, now)


class _Latest(NamedTuple):
    """Of a recording's latest request, what its keep-alives and its next request need."""

    number: int
    requested: str
    model: str | None
    calibration: Calibration | None


class _Run(CaptureHooks):
    def __init__(
        self,
        recordings: Sequence[Recording],
        client: Client,
        on_call: Callable[[UpstreamCall, bytes], None],
    ) -> None:
        self.result = Result([Played(recording) for recording in recordings])
        self.simulator = Simulator(
            self.clock,
            responder=self._respond,
            assumptions=Assumptions(opus_5_6_has_fast_mode=True),
            tokens_per_o200k=blocks.TOKENS_PER_O200K,
            adjust=self._adjust,
        )
        self._client = client
        self._on_call = on_call
        self._numbers = {id(recording): number for number, recording in enumerate(recordings)}
        self._now = 0.0
        self._sending: Sending | None = None
        self._latest: dict[int, _Latest] = {}
        self._authors: dict[str, str] = {}
        """By answer, the model that gave it in this replay."""
        self._with_thinking: WeakKeyDictionary[Message, Message] = WeakKeyDictionary()
        self._records: list[CallRecord] = []
        self._owners: dict[tuple[str, str], Played] = {}
        self._starts: dict[str, float] = {}
        self._learned: Tenant | None = None
        self._typed = ""

    def clock(self) -> float:
        return self._now

    def book(self, record: CallRecord) -> None:
        self._records.append(record)

    def on_request(self, context: RequestContext) -> RequestContext:
        """Notes what was typed. A bundle starts from what its tenant had learned."""
        self._typed = typed_now(context.prompt)
        if learned := copy.deepcopy(self._learned):
            tenant = context.tenant
            updates.overwrite(tenant, msgspec.structs.replace(learned, id=tenant.id))
        assert self._sending is not None
        caller, subscription = context.caller, self._sending.exchange.subscription
        if not (caller.login or subscription):
            return context
        return msgspec.structs.replace(context, caller=caller.billed_as(subscription))

    async def open_gateway(self, rules: RuleSet, stack: AsyncExitStack) -> Gateway:
        store = _StoreWithoutCalls(SqliteDatabase.in_memory(), None)
        stack.push_async_callback(store.aclose)
        gateway = Gateway(
            self.simulator,
            store,
            lambda: rules,
            self.clock,
            self.book,
            keeps_paths=True,
            witness=self,
        )
        return await stack.enter_async_context(aclosing(gateway))

    async def idle(self, gateway: Gateway | None, until: float) -> None:
        while gateway and (due := gateway.next_keepalive_at()) is not None and due <= until:
            self._now = max(self._now, due)
            await gateway.send_due_keepalives()
            self._collect("keepalive")

    async def request(self, transport: Transport, turn: Turn) -> None:
        recording, exchange = turn.recording, turn.exchange
        number = self._numbers[id(recording)]
        played, last = self.result.played[number], self._latest.get(number)
        requested = self._client.asks_for(exchange.model)
        if not self._client.model and replayed_as(exchange.model) != exchange.model:
            self.result.unknown_models.add(exchange.model)
        last_model = last.model if last else None
        self._sending = sending = Sending(exchange, requested, self._client.cache, last_model)
        self._latest[number] = _Latest(turn.number, requested, last_model, exchange.calibration)
        self._now, self._learned, self._typed = turn.at, exchange.learned, ""
        self._starts.setdefault(recording.id, turn.at)

        headers = Headers({"content-type": "application/json", "anthropic-version": "2023-06-01"})
        headers.update(exchange.headers)
        headers["x-api-key"] = f"replay-{recording.source}"
        headers[_RECORDING_HEADER] = str(number)
        body = request_body(self._as_sent(sending), requested, self._client.cache)
        response = await transport.send(Request("POST", "/v1/messages", headers, body))
        reply = await response.read()
        self._sending = None

        if not played.typed or (self._typed and exchange.kind == "step"):
            played.typed[turn.number] = " ".join(self._typed.split())[:_TYPED_CHARACTERS]
        if response.status != 200:
            cause = f"{response.status}: {msgspec.json.decode(reply)['error']['message']}"
            self.result.refused.append(Refused(recording.id, turn.number + 1, cause))
        elif model := self.simulator.calls[-1].model:
            self._latest[number] = self._latest[number]._replace(model=model)
            if exchange.answer.thinking_tokens:
                self._authors[exchange.answer.id] = model
        for record in self._records:
            self._owners[record.tenant, record.conversation] = played
            played.answers[turn.number] = record
        self._collect("request")

    def _as_sent(self, sending: Sending) -> Exchange:
        exchange, prompt = sending.exchange, sending.exchange.prompt
        if exchange.calibration:
            messages = [
                self._thought_by(message, sending.requested) if message.thinking_tokens else message
                for message in prompt.messages
            ]
            prompt = replace(prompt, messages=messages)
        if sending.is_fast:
            prompt = replace(prompt, fields=prompt.fields + b',"speed":"fast"')
        return replace(exchange, prompt=prompt)

    def _thought_by(self, answer: Message, usual_model: str) -> Message:
        """With thinking that other models can read, or cannot, as they could its author's."""
        if (known := self._with_thinking.get(answer)) is None:
            model = self._authors.get(answer.answer_id) or described(usual_model).id
            thinking = hidden_thinking(model, answer.thinking_tokens)
            known = self._with_thinking[answer] = Message(answer.role, [thinking, *answer.blocks])
        return known

    def _collect(self, kind: Kind) -> None:
        for record in self._records:
            self._owners[record.tenant, record.conversation].records.append(record)
        for call in self.simulator.calls:
            number = int(call.headers[_RECORDING_HEADER])
            played = self.result.played[number]
            name, request = played.recording.id, self._latest[number].number
            usage = usage_of(msgspec.convert(call.usage, RecordedUsage)) or Usage()
            t = round(call.time - self._starts[name], 3)
            model = call.model or ""
            made = UpstreamCall(name, t, kind, usage, call.usd, request, model, call.usage)
            played.calls.append(made)
            self._on_call(made, call.body or b"")
        self._records.clear()
        self.simulator.calls.clear()

    def _adjust(self, request: ParsedRequest) -> Adjustment:
        if self._sending:
            return self._sending.adjustment(request.model)
        kept = self._latest[int(request.headers[_RECORDING_HEADER])]
        return Adjustment(token_scale(kept.calibration, kept.requested, request.model))

    def _respond(self, _: ParsedRequest) -> Reply:
        assert self._sending is not None
        return self._sending.reply()
