"""Plays recordings through the gateway that `serve` runs, with the simulator as its upstream."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from proxy.gateway import Gateway
from proxy.gateway.witness import Witness
from proxy.http import Headers, Request, Transport
from proxy.ledger.record import CallRecord, Usage
from proxy.planning.situation import Situation
from proxy.planning.state import Tenant
from proxy.replay import blocks
from proxy.replay.bodies import request_body
from proxy.replay.formats.usage import RecordedUsage, usage_of
from proxy.replay.recording import Answer, ClientCache, Recording
from proxy.replay.timeline import Turn, timeline
from proxy.simulator import ParsedRequest, Reply, Simulator
from proxy.storage.opening import memory_store
from routing_rules.catalogue import Catalogue
from routing_rules.loader import RuleSet

FALLBACK_MODEL = "claude-opus-5-6"
Kind = Literal["request", "keepalive"]

# The gateway passes on headers that it does not know, and repeats them in a keep-alive.
_RECORDING_HEADER = "x-replay-recording"


@dataclass(frozen=True, slots=True)
class Client:
    """How the client differs from the recorded one. None is as recorded."""

    model: str | None = None
    cache: ClientCache | None = None


@dataclass(frozen=True, slots=True)
class UpstreamCall:
    """One call as the simulator saw and billed it."""

    conversation: str
    t: float
    """Seconds from that conversation's first request."""
    kind: Kind
    usage: Usage
    usd: float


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

    @property
    def billed_usd(self) -> float:
        return math.fsum(call.usd for call in self.calls)


@dataclass(slots=True)
class Result:
    played: list[Played]
    refused: list[Refused] = field(default_factory=list)
    unknown_models: set[str] = field(default_factory=set)
    """Recorded models that were asked for as `FALLBACK_MODEL`."""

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


async def replay(
    recordings: Sequence[Recording],
    rules: RuleSet | None,
    client: Client | None = None,
    on_call: Callable[[UpstreamCall, bytes], None] = lambda call, body: None,
) -> Result:
    """With no rules there is no gateway: the client talks to the simulator itself."""
    run = _Run(recordings, client or Client(), on_call)
    if rules is None:
        for turn in timeline(recordings):
            await run.request(run.simulator, turn)
        return run.result
    async with (
        aclosing(memory_store()) as store,
        aclosing(
            Gateway(
                run.simulator,
                store,
                lambda: rules,
                run.clock,
                run.book,
                keeps_paths=True,
                witness=run,
            )
        ) as gateway,
    ):
        for turn in timeline(recordings):
            await run.idle(gateway, until=turn.at)
            await run.request(gateway, turn)
        await run.idle(gateway, until=math.inf)
    return run.result


class _Run(Witness):
    def __init__(
        self,
        recordings: Sequence[Recording],
        client: Client,
        on_call: Callable[[UpstreamCall, bytes], None],
    ) -> None:
        self.result = Result([Played(recording) for recording in recordings])
        self.simulator = Simulator(
            self.clock, responder=self._respond, tokens_per_o200k=blocks.TOKENS_PER_O200K
        )
        self._client = client
        self._on_call = on_call
        self._numbers = {id(recording): number for number, recording in enumerate(recordings)}
        self._now = 0.0
        self._answer = Answer([], "end_turn")
        self._records: list[CallRecord] = []
        self._owners: dict[tuple[str, str], Played] = {}
        self._starts: dict[str, float] = {}
        self._learned: Tenant | None = None

    def clock(self) -> float:
        return self._now

    def book(self, record: CallRecord) -> None:
        self._records.append(record)

    def arrives(self, situation: Situation) -> Situation:
        """A bundle starts from what its tenant had learned."""
        if learned := copy.deepcopy(self._learned):
            for name in set(Tenant.__struct_fields__) - {"id"}:
                setattr(situation.tenant, name, getattr(learned, name))
        return situation

    async def idle(self, gateway: Gateway, until: float) -> None:
        while (due := gateway.next_keepalive_at()) is not None and due <= until:
            self._now = max(self._now, due)
            await gateway.send_due_keepalives()
            self._collect("keepalive")

    async def request(self, transport: Transport, turn: Turn) -> None:
        recording, exchange = turn.recording, turn.exchange
        number = self._numbers[id(recording)]
        headers = Headers({"content-type": "application/json", "anthropic-version": "2023-06-01"})
        headers.update(exchange.headers)
        headers["x-api-key"] = f"replay-{recording.source}"
        headers[_RECORDING_HEADER] = str(number)
        body = request_body(exchange, self._model(exchange.model), self._client.cache)
        self._now, self._answer, self._learned = turn.at, exchange.answer, exchange.learned
        self._starts.setdefault(recording.id, turn.at)
        response = await transport.send(Request("POST", "/v1/messages", headers, body))
        reply = await response.read()
        if response.status != 200:
            cause = f"{response.status}: {msgspec.json.decode(reply)['error']['message']}"
            self.result.refused.append(Refused(recording.id, turn.number + 1, cause))
        for record in self._records:
            if record.kind == "request":
                self._owners[record.tenant, record.conversation] = self.result.played[number]
        self._collect("request")

    def _collect(self, kind: Kind) -> None:
        for record in self._records:
            self._owners[record.tenant, record.conversation].records.append(record)
        for call in self.simulator.calls:
            played = self.result.played[int(call.headers[_RECORDING_HEADER])]
            name = played.recording.id
            usage = usage_of(msgspec.convert(call.usage, RecordedUsage)) or Usage()
            t = round(call.time - self._starts[name], 3)
            played.calls.append(UpstreamCall(name, t, kind, usage, call.usd))
            self._on_call(played.calls[-1], call.body or b"")
        self._records.clear()
        self.simulator.calls.clear()

    def _model(self, recorded: str) -> str:
        if self._client.model:
            return self._client.model
        if in_catalogue(recorded):
            return recorded
        self.result.unknown_models.add(recorded)
        return FALLBACK_MODEL

    def _respond(self, _: ParsedRequest) -> Reply:
        answer = self._answer
        has_more = answer.output_tokens > blocks.visible_tokens(answer.blocks)
        return Reply(
            [msgspec.json.decode(block) for block in answer.blocks],
            stop_reason=answer.stop_reason,
            output_tokens=answer.output_tokens if has_more else None,
        )


@functools.lru_cache(maxsize=256)
def in_catalogue(model: str) -> bool:
    catalogue = Catalogue()
    found = catalogue.get(model)
    return found is not None and found.id in catalogue.ids
