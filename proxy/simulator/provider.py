"""The simulated provider: takes a request through its checks, the cache, the model and the bill."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from proxy.http import Clock, Headers, Request, Response
from proxy.simulator import betas
from proxy.simulator.assumptions import Assumptions
from proxy.simulator.batches import Batches
from proxy.simulator.blocks import BlockReader
from proxy.simulator.books import Call, price
from proxy.simulator.cache import CacheUse, PromptCache
from proxy.simulator.calibration import Adjustment
from proxy.simulator.compaction import since_compaction, with_compaction
from proxy.simulator.faults import Fault, Faults
from proxy.simulator.models import Model, Models
from proxy.simulator.parameters import check_max_tokens, check_parameters
from proxy.simulator.prompt import Prompt
from proxy.simulator.refusals import billable, with_refusal
from proxy.simulator.replies import Reply, default_responder, generate, new_id
from proxy.simulator.request import Body, ParsedRequest, RequestReader
from proxy.simulator.responses import (
    CutResponse,
    EventStream,
    error_stream,
    fault_refusal,
    json_response,
    refusal_response,
)
from proxy.simulator.safeguards import review
from proxy.simulator.thinking import Binder
from proxy.simulator.threads import Threads
from proxy.simulator.turns import check_turns
from proxy.simulator.wire import MAX_BODY_BYTES, Json, Refusal, encode, too_large

_PREWARM = Reply([], stop_reason="max_tokens")


class Simulator:
    """A `Transport` that answers as the Anthropic API is documented to.

    `organizations` maps credentials to organizations; those it leaves out share one.
    """

    def __init__(
        self,
        clock: Clock = time.time,
        *,
        responder: Callable[[ParsedRequest], Reply] = default_responder,
        assumptions: Assumptions | None = None,
        tokens_per_o200k: float = 1.5,
        extra_betas: Iterable[str] = (),
        extra_fields: Iterable[str] = (),
        organizations: Mapping[str, str] | None = None,
        extra_models: Iterable[Model] = (),
        keep_bodies: bool = True,
        adjust: Callable[[ParsedRequest], Adjustment] = lambda request: Adjustment(),
    ) -> None:
        self._adjust = adjust
        self._extra_models = tuple(extra_models)
        self.responder = responder
        self.assumptions = assumptions or Assumptions()
        self.calls: list[Call] = []
        self._clock = clock
        self._known_betas = betas.KNOWN.union(extra_betas)
        self._organizations = organizations or {}
        self._keep_bodies = keep_bodies
        self._blocks = BlockReader(tokens_per_o200k)
        self._reader = RequestReader(self._blocks, extra_fields)
        self._cache = PromptCache()
        self._threads = Threads(clock)
        self._batches = Batches(self._answer_in_batch)
        self._faults = Faults()
        self._script: deque[Reply] = deque()

    @property
    def assumptions(self) -> Assumptions:
        return self._assumptions

    @assumptions.setter
    def assumptions(self, assumptions: Assumptions) -> None:
        self._assumptions = assumptions
        self._models = Models(assumptions, self._extra_models)

    @property
    def total_usd(self) -> float:
        return math.fsum(call.usd for call in self.calls)

    def script(self, *replies: Reply) -> None:
        """Queue replies ahead of the responder. Refused and `max_tokens: 0` requests take none."""
        self._script.extend(replies)

    def fail_next(self, fault: Fault) -> None:
        self._faults.add(fault)

    def reset_cache(self) -> None:
        self._cache = PromptCache()

    async def send(self, request: Request) -> Response:
        raw = request.body
        if not isinstance(raw, bytes):
            raw = b"".join([chunk async for chunk in raw])
        headers = Headers(request.headers)
        kept = raw if self._keep_bodies else None
        call = Call(self._clock(), request.target, _credential(headers), headers, kept)
        self.calls.append(call)
        try:
            response = await self._route(request.method, request.path, raw, call)
        except Refusal as refusal:
            response = _refuse(refusal, call)
        except asyncio.CancelledError:
            call.client_left = True
            raise
        call.status = response.status
        return response

    async def _route(self, method: str, path: str, raw: bytes, call: Call) -> Response:
        if call.credential is None:
            raise Refusal("An x-api-key or Authorization header is required", 401)
        if len(raw) > MAX_BODY_BYTES:
            raise too_large()
        match method, path.split("/")[1:]:
            case "POST", ["v1", "messages"]:
                body = self._split(raw, call)
                fault = self._faults.take(body.params["model"])
                response = await self._create_message(body, fault, call)
                response.headers.update(fault.headers)
                return response
            case "POST", ["v1", "messages", "count_tokens"]:
                _, _, prompt = self._check(self._split(raw, call), call)
                return json_response({"input_tokens": prompt.tokens})
            case "POST", ["v1", "messages", "batches"]:
                return json_response(await self._batches.create(raw, _owner(call), call))
            case "GET", ["v1", "messages", "batches", name]:
                host = call.headers.get("host", "localhost")
                return json_response(self._batches.describe(name, _owner(call), host))
            case "GET", ["v1", "messages", "batches", name, "results"]:
                return self._batches.results(name, _owner(call))
            case "GET", ["v1", "models"]:
                ids = list(self._models.by_id)
                page = {"has_more": False, "first_id": ids[0], "last_id": ids[-1]}
                return json_response({"data": [*map(self._models.describe, ids)], **page})
            case "GET", ["v1", "models", name]:
                return json_response(self._models.describe(name))
        raise Refusal("Not found", 404)

    async def _answer_in_batch(self, raw: bytes, call: Call) -> Json:
        response = await self._create_message(self._split(raw, call), Fault(), call)
        message: Json = json.loads(await response.read())
        return message

    def _split(self, raw: bytes, call: Call) -> Body:
        body = self._reader.split(raw)
        call.model = body.params["model"]
        return body

    def _check(self, body: Body, call: Call) -> tuple[ParsedRequest, Binder, Prompt]:
        model = self._models.find(body.params["model"])
        request = ParsedRequest(call.headers, body, self._reader.conversation(body), model)
        check_parameters(request, self._known_betas, self.assumptions)
        request = self._threads.resolve(request, _owner(call))
        check_turns(request)
        organization = self._organizations.get(call.credential or "", "")
        binder = Binder(request, organization, self._models, self.assumptions)
        visible = since_compaction(binder.visible_messages())
        prompt = Prompt(request, visible, _owner(call), self.assumptions)
        return request, binder, prompt

    async def _create_message(self, body: Body, fault: Fault, call: Call) -> Response:
        if failure := await _fail_at_once(fault, bool(body.params.get("stream")), call):
            return failure
        request, binder, prompt = self._check(body, call)
        check_max_tokens(request)
        model, adjustment = request.spec, self._adjust(request)
        prompt.rescale(adjustment.scale)
        if prompt.tokens > model.window:
            raise Refusal(f"prompt is too long: {prompt.tokens} tokens > {model.window} maximum")

        is_prewarm = body.params["max_tokens"] == 0
        renew = self.assumptions.prewarm_renews or not is_prewarm
        use = self._cache.use(prompt, call.time, model.min_cacheable, self.assumptions, renew=renew)
        if prompt.markers:
            use = use.reading(adjustment.cache_read(use.read), prompt.markers[-1][1])
        reply = _PREWARM if is_prewarm else self._next_reply(request)
        reply = with_compaction(reply, request, prompt.tokens)
        # Even with no delay this lets requests sent together look before any of them has written.
        await asyncio.sleep(fault.delay)
        self._cache.publish(use)

        opening = {**_input_usage(request, prompt, use), **reply.usage, "output_tokens": 1}
        if call.is_batch:
            opening["service_tier"] = "batch"
        message = self._message(request, reply, binder, model.window - prompt.tokens, opening)
        if "thread" in body.params:
            said = encode({"role": "assistant", "content": message["content"]})
            turn = self._reader.message(said, len(request.messages))
            self._threads.hold(request, _owner(call), message["id"], said, turn)

        def bill(usage: Json) -> None:
            call.usage = usage
            call.usd = price(billable(usage, message, reply), model, self._models)

        if body.params.get("stream"):
            return EventStream(message, opening, fault, call, bill)
        bill(message["usage"])
        return json_response(message) if fault.cut_after is None else CutResponse(message, call)

    def _next_reply(self, request: ParsedRequest) -> Reply:
        return self._script.popleft() if self._script else self.responder(request)

    def _message(
        self, request: ParsedRequest, reply: Reply, binder: Binder, room: int, opening_usage: Json
    ) -> Json:
        output = generate(reply, request, room, self._blocks, binder)
        usage = {**opening_usage, "output_tokens": output.tokens}
        if output.thinking_tokens:
            usage["output_tokens_details"] = {"thinking_tokens": output.thinking_tokens}
        if reply.more_iterations:
            usage["iterations"] = [{**usage, "type": "message"}, *reply.more_iterations]
        message = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.spec.id,
            "content": output.content,
            "stop_reason": output.stop_reason,
            "stop_sequence": None,
            "usage": {**usage, **reply.usage, **reply.closing_usage},
        }
        if safeguards := request.params.get("safeguards"):
            message["safeguard_results"] = review(safeguards, output.content)
        message = with_refusal(message, reply) | dict(reply.extra)
        if betas.BINDING_CONTROLS in request.betas:
            message["input_transformations"] = binder.transformations
        return message


def _credential(headers: Headers) -> str | None:
    _, _, token = headers.get("authorization", "").partition(" ")
    return headers.get("x-api-key") or token.strip() or None


def _owner(call: Call) -> str:
    return f"{call.credential}\n{call.headers.get('anthropic-workspace-id', '')}"


def _refuse(refusal: Refusal, call: Call) -> Response:
    call.error = refusal.message
    return refusal_response(refusal)


async def _fail_at_once(fault: Fault, streamed: bool, call: Call) -> Response | None:
    """The faults that strike before the prompt is read, and so cost and cache nothing."""
    if fault.hang:
        await asyncio.Event().wait()
    if fault.error_after is None and fault.status is None:
        return None
    if streamed and fault.error_after:
        return None
    await asyncio.sleep(fault.delay)
    if streamed and fault.error_after == 0:
        call.error = fault.message
        return error_stream(fault_refusal(fault))
    return _refuse(fault_refusal(fault), call)


def _input_usage(request: ParsedRequest, prompt: Prompt, use: CacheUse) -> Json:
    written = use.written_1h + use.written_5m
    return {
        "input_tokens": prompt.tokens - use.read - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": use.read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": use.written_5m,
            "ephemeral_1h_input_tokens": use.written_1h,
        },
        "service_tier": "standard",
        "inference_geo": request.params.get("inference_geo", "global"),
        "speed": "fast" if request.is_fast else "standard",
    }
