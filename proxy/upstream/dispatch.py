"""Sending each Messages request to its model's provider, or else to that model's fallbacks."""

import asyncio
import importlib
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from proxy import sse
from proxy.delivery import (
    SKIP_HEADER,
    Delivered,
    Delivery,
    UndeliveredError,
    UpstreamFailure,
    hides_a_reply,
)
from proxy.http import (
    Request,
    Response,
    TransportError,
    WholeResponse,
    error_response,
)
from proxy.limits import DEFAULT_TIMEOUTS, FIRST_EVENT_SECONDS, Timeouts
from proxy.offload import offload_if
from proxy.prompt.spans import UnreadableError
from proxy.upstream.counting import CANNOT_COUNT, estimated_count
from proxy.upstream.credentials import Credentials
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.outgoing import COUNT_TOKENS, MESSAGES, OutgoingRequest, Target, json_headers
from proxy.upstream.relay import ConnectionPools, HttpUpstream
from proxy.upstream.translated.process import Translator
from proxy.upstream.vertex import Vertex
from routing_rules import providers
from routing_rules.catalogue import Catalogue
from routing_rules.loader import RuleSet
from routing_rules.models import Model
from routing_rules.upstreams import Upstream

_INLINE_BYTES = 2**20

# A name can come from the client, and goes into a URL that the gateway's credential opens.
_MODEL_NAME = re.compile(r"\w[\w.:@/+-]{0,255}", re.ASCII)

log = logging.getLogger(__name__)

_BUSY = (408, 429)
_NO_ACCESS = (401, 402, 403, 404)
_OUTAGE = re.compile(rb'"type": ?"((?:overloaded|rate_limit|api|timeout)_error)"')
_LONGEST_OPENING = 2**16


class Dispatcher:
    """A `Transport` that answers as Anthropic does, whoever serves. Create it in a running loop."""

    def __init__(
        self, default_url: str, rules: Callable[[], RuleSet], timeouts: Timeouts = DEFAULT_TIMEOUTS
    ) -> None:
        self._default = HttpUpstream(default_url, timeouts)
        self._providers = Providers(timeouts)
        self._rules = rules

    async def send(self, request: Request) -> Response:
        skipped = request.headers.get(SKIP_HEADER, "")
        ruleset, body = self._rules(), request.body
        if not (ruleset.rules.providers or ruleset.rules.upstreams):
            return await self._default.send(request)
        catalogue = ruleset.catalogue
        is_message = request.method == "POST" and request.path in (MESSAGES, COUNT_TOKENS)
        if not is_message or not isinstance(body, bytes):
            return await self._to_default(request, catalogue, 404, "no upstream has this endpoint")
        try:
            is_large = len(body) > _INLINE_BYTES
            call = await offload_if(is_large, partial(OutgoingRequest, request, body))
        except UnreadableError as error:
            return await self._to_default(request, catalogue, 400, f"unreadable body: {error}")
        upstreams = _upstreams_for(call.model, catalogue)
        if not upstreams:
            problem = "no upstream has this model; name it under `models` or `upstreams`"
            return error_response(404, "not_found_error", problem)
        usual = upstreams[0]
        if _belongs_to_one_upstream(call):
            upstreams = [usual]
        untried = [each for each in upstreams if each.provider not in skipped.split(",")]
        send = partial(self._send_to, call, catalogue)
        try:
            return await first_to_answer(untried or [usual], usual, send, catalogue)
        except UndeliveredError as error:
            if CANNOT_COUNT not in str(error):
                raise
        model = catalogue.at(usual)
        return await asyncio.to_thread(estimated_count, body, model.token_scale if model else None)

    async def aclose(self) -> None:
        await self._default.aclose()
        await self._providers.aclose()

    async def _send_to(
        self, call: OutgoingRequest, catalogue: Catalogue, upstream: Upstream
    ) -> Response:
        if provider := catalogue.upstreams.providers.get(upstream.provider):
            return await self._providers.send(call, upstream, provider, catalogue.at(upstream))
        if upstream.model == call.model:
            return await self._default.send(call.request)
        body = call.body_with({"model": upstream.model})
        return await self._default.send(replace(call.request, body=body))

    async def _to_default(
        self, request: Request, catalogue: Catalogue, status: int, problem: str
    ) -> Response:
        if _uses_default(catalogue):
            return await self._default.send(request)
        kind = "not_found_error" if status == 404 else "invalid_request_error"
        return error_response(status, kind, problem)


def _upstreams_for(model_id: str, catalogue: Catalogue) -> list[Upstream]:
    """A model's upstreams. A provider's credential serves only models that the rules name."""
    known = catalogue.get(model_id)
    if known and known.id in catalogue.ids:
        return catalogue.upstreams.of(model_id, known.id)
    if listed := catalogue.upstreams.listed(model_id):
        return listed
    own = catalogue.upstreams.split(model_id)
    return [own] if own.provider == providers.DEFAULT_PROVIDER and _uses_default(catalogue) else []


@lru_cache(maxsize=2)
def _uses_default(catalogue: Catalogue) -> bool:
    """Whether any model goes to `--upstream`. If none does, no prompt or key may reach it."""
    return any(
        upstream.provider == providers.DEFAULT_PROVIDER
        for model_id in catalogue.ids
        for upstream in catalogue.upstreams.of(model_id)
    )


def _belongs_to_one_upstream(call: OutgoingRequest) -> bool:
    """Whether this is a keep-alive or a thread, which only its usual upstream can serve."""
    return call.setting("max_tokens") == 0 or call.setting("thread") is not None


class _Adapter(Protocol):
    async def send(self, call: OutgoingRequest, target: Target) -> Response: ...


class Providers:
    def __init__(self, timeouts: Timeouts) -> None:
        self._connections = ConnectionPools(timeouts)
        self._credentials = Credentials(self._connections)
        self._translator = Translator(self._connections)
        self._adapters: dict[str, _Adapter] = {
            providers.ANTHROPIC: AnthropicCompatible(self._connections),
            providers.VERTEX: Vertex(self._connections),
        }

    async def send(
        self,
        call: OutgoingRequest,
        upstream: Upstream,
        provider: providers.Provider,
        listed: Model | None,
    ) -> Response:
        if not _MODEL_NAME.fullmatch(upstream.model) or ".." in upstream.model:
            return error_response(404, "not_found_error", "`model` is not a model's name")
        credentials = await self._credentials.of(provider)
        name = provider.name_of(upstream.model)
        target = Target(upstream.provider, provider, name, credentials, listed)
        reply = await self._send(call, target, provider.speaks_messages(upstream.model))
        self._credentials.note_status(provider, credentials, reply.status)
        return reply

    async def _send(self, call: OutgoingRequest, target: Target, is_native: bool) -> Response:
        provider = target.provider
        if not is_native:
            return await self._translator.send(call, target)
        if provider.type == providers.BEDROCK and providers.BEDROCK not in self._adapters:
            # botocore takes a fifth of a second to import, which other requests must not wait for.
            module = await asyncio.to_thread(importlib.import_module, "proxy.upstream.bedrock")
            self._adapters[providers.BEDROCK] = module.Bedrock(self._connections)
        return await self._adapters[provider.type].send(call, target)

    async def aclose(self) -> None:
        await self._connections.aclose()
        await self._translator.aclose()


class AnthropicCompatible:
    """Sends to another server that speaks Anthropic's API, with the gateway's own key."""

    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools

    async def send(self, call: OutgoingRequest, target: Target) -> Response:
        provider, headers = target.provider, json_headers()
        headers["anthropic-version"] = call.version
        if betas := call.betas_for(provider):
            headers["anthropic-beta"] = ",".join(betas)
        if key := target.credentials.get("api_key"):
            headers["x-api-key"] = key
        body = call.body_with({"model": target.model}, provider.drop_fields)
        reply = await self._connections.post(provider.url or "", call.request.path, headers, body)
        return await in_anthropic_shape(reply, target.name, target.credentials.values())


class _UpstreamResult(NamedTuple):
    upstream: Upstream
    reply: Response | None
    """None if it never answered. One that failed is whole, and needs no closing."""
    failure: str = ""
    already_read: bytes = b""
    may_have_billed: bool = False


async def first_to_answer(
    upstreams: Sequence[Upstream],
    usual: Upstream,
    send: Callable[[Upstream], Awaitable[Response]],
    catalogue: Catalogue,
) -> Delivered:
    """Tries each upstream once. If all fail, returns the first failure that was a reply."""
    attempts: list[_UpstreamResult] = []
    for upstream in upstreams:
        attempt = await _attempt(upstream, send, upstream == usual, len(upstreams) > 1)
        attempts.append(attempt)
        if not attempt.failure:
            break
        if attempt.failure != CANNOT_COUNT:
            log.warning("upstream %a failed: %s", upstream.id[:200], attempt.failure)
    else:
        attempt = next((each for each in attempts if each.reply), attempts[0])
    failures = tuple(
        UpstreamFailure(a.upstream, a.failure, a.may_have_billed)
        for a in attempts
        if a is not attempt
    )
    model = catalogue.at(attempt.upstream)
    delivery = Delivery(attempt.upstream, model, attempt.upstream != usual, failures)
    if attempt.reply is None:
        problem = "; ".join(f"{each.upstream.provider}: {each.failure}" for each in attempts)
        raise UndeliveredError(problem, delivery, attempt.may_have_billed)
    return Delivered(attempt.reply, delivery, attempt.already_read)


async def _attempt(
    upstream: Upstream,
    send: Callable[[Upstream], Awaitable[Response]],
    is_usual: bool,
    has_others: bool,
) -> _UpstreamResult:
    try:
        reply = await send(upstream)
        if not has_others:
            return _UpstreamResult(upstream, reply)
        # A client whose own key is refused must not be served on the gateway's.
        judges_client = is_usual and upstream.provider == providers.DEFAULT_PROVIDER
        status = reply.status
        if status >= 500 or status in _BUSY or (status in _NO_ACCESS and not judges_client):
            whole = WholeResponse(status, reply.headers, await reply.read())
            is_hidden = hides_a_reply(status, whole.body)
            return _UpstreamResult(upstream, whole, f"status {status}", may_have_billed=is_hidden)
        if status == 200 and reply.is_event_stream:
            return await _first_event(upstream, reply)
        return _UpstreamResult(upstream, reply)
    except TransportError as error:
        return _UpstreamResult(upstream, None, str(error), may_have_billed=error.may_have_billed)


async def _first_event(upstream: Upstream, reply: Response) -> _UpstreamResult:
    """Reads a stream's first event, which can report an outage before the client sees a byte."""
    opening, buffer, event = b"", sse.EventBuffer(), None
    try:
        async with asyncio.timeout(FIRST_EVENT_SECONDS):
            while event is None and len(opening) < _LONGEST_OPENING:
                if not (chunk := await reply.read_chunk()):
                    raise TransportError("its stream ended before the first event")
                opening += chunk
                events = sse.parse(buffer.feed(chunk))
                event = next((each for each in events if each.name not in (b"", b"ping")), None)
    except TimeoutError:
        pass  # The model may be thinking, and the client needs its pings.
    except BaseException:
        await reply.aclose()
        raise
    if event and event.name == b"error" and (outage := _OUTAGE.search(event.data)):
        await reply.aclose()
        whole = WholeResponse(200, reply.headers, opening)
        return _UpstreamResult(upstream, whole, f"its stream opened with {outage[1].decode()}")
    return _UpstreamResult(upstream, reply, already_read=opening)
