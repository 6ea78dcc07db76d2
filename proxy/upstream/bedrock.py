"""Claude on Amazon Bedrock, through InvokeModel. Its binary stream becomes server-sent events."""

import asyncio
import base64
import logging
import re
import struct
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import orjson
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer, ParserError

from proxy.http import Headers, NotSentError, Response, TransportError, WholeResponse
from proxy.offload import offload_if
from proxy.plain_json import parse
from proxy.prompt.efforts import EFFORT_BETAS
from proxy.upstream.counting import CANNOT_COUNT
from proxy.upstream.efforts import with_top_level_effort
from proxy.upstream.errors import error_event, in_anthropic_shape, message_in, redacted
from proxy.upstream.outgoing import FIRST_VERSION, OutgoingRequest, Target, json_headers
from proxy.upstream.relay import ConnectionPools
from routing_rules.providers import claude_version_in
from routing_rules.upstreams import NO_EFFORT_MESSAGES_ON_BEDROCK

_CLOUD_VERSION = "bedrock-2023-05-31"
_INLINE_BYTES = 2**20
_FIRST_WITH_NEW_VERSIONS = (4, 7)
_FIRST_ONLY_ACROSS_REGIONS = (5, 6)
_NO_COUNTING = re.compile(r"count(ing)? ?tokens|token counting|inference profile", re.IGNORECASE)

logging.getLogger("botocore.auth").setLevel(logging.INFO)  # Its debug lines hold the session token.

_STATUS_OF = {
    "validationexception": 400,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
    "modeltimeoutexception": 504,
}
_DAMAGE = (ParserError, struct.error, ValueError, KeyError, TypeError, RecursionError)


class Bedrock:
    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools

    async def send(self, call: OutgoingRequest, target: Target) -> Response:
        provider, secrets = target.provider, target.credentials.values()
        base_url = provider.url or f"https://bedrock-runtime.{provider.region}.amazonaws.com"
        if _has_no_effort_messages(target) and call.changes_effort:
            is_large = len(call.body) > _INLINE_BYTES
            call = await offload_if(is_large, partial(with_top_level_effort, call))
        path, body = _path(call, target), _body(call, target)
        url = base_url.rstrip("/") + path
        sign = partial(_signed, url, body, provider.region or "", target.credentials)
        headers = await asyncio.to_thread(sign) if len(body) > _INLINE_BYTES else sign()
        reply = await self._connections.post(base_url, path, headers, body)
        reply = await in_anthropic_shape(reply, target.name, secrets)
        if reply.status == 200 and call.only_counts:
            return WholeResponse(200, reply.headers, _count(await reply.read()))
        if reply.status in (400, 404) and call.only_counts:
            reply = WholeResponse(reply.status, reply.headers, await reply.read())
            if _cannot_count(target, message_in(reply.body)):
                raise NotSentError(CANNOT_COUNT)
        if reply.status == 200 and call.is_streamed:
            return EventStreamAsSse(reply, secrets)
        return reply


def _path(call: OutgoingRequest, target: Target) -> str:
    model, action = target.model, "invoke-with-response-stream" if call.is_streamed else "invoke"
    if call.only_counts:
        action = "count-tokens"
        if not model.startswith("arn:"):  # Counting takes the model's ID, not a profile's.
            model = model[max(model.find("anthropic."), 0) :]
    return f"/model/{quote(model, safe='')}/{action}"


def _body(call: OutgoingRequest, target: Target) -> bytes:
    is_older = _version_of(target) < _FIRST_WITH_NEW_VERSIONS
    version = _CLOUD_VERSION if is_older or call.version == FIRST_VERSION else call.version
    changes: dict[str, Any] = {"anthropic_version": version}
    if betas := _betas(call, target):
        changes["anthropic_beta"] = betas
    if call.only_counts:
        # What is counted must be a whole request, with room for its thinking budget.
        thinking = call.setting("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        changes["max_tokens"] = 1 + (budget if isinstance(budget, int) else 0)
    body = call.body_with(changes, ("model", "stream", *target.provider.drop_fields))
    if call.only_counts:
        return b'{"input":{"invokeModel":{"body":"%s"}}}' % base64.b64encode(body)
    return body


def _version_of(target: Target) -> tuple[int, ...]:
    """The model's version. An ARN hides it, and one that nothing shows is taken to be recent."""
    names = (target.model, target.listed.id if target.listed else "")
    return next(filter(None, map(claude_version_in, names)), _FIRST_ONLY_ACROSS_REGIONS)


def _has_no_effort_messages(target: Target) -> bool:
    """Whether only Bedrock would refuse them, so that a client has no way of knowing."""
    return NO_EFFORT_MESSAGES_ON_BEDROCK in (target.listed.id if target.listed else target.model)


def _betas(call: OutgoingRequest, target: Target) -> list[str]:
    betas = call.betas_for(target.provider)
    if target.listed is None or target.listed.per_message_effort or call.changes_effort:
        return betas
    return [beta for beta in betas if beta not in EFFORT_BETAS]


def _cannot_count(target: Target, refusal: str) -> bool:
    """Whether the model lacks CountTokens, as those that are served only across regions do."""
    return _version_of(target) >= _FIRST_ONLY_ACROSS_REGIONS or bool(_NO_COUNTING.search(refusal))


def _signed(url: str, body: bytes, region: str, credentials: Mapping[str, str]) -> Headers:
    if "api_key" in credentials:
        return json_headers(authorization=f"Bearer {credentials['api_key']}")
    # Given outright, so that botocore never goes looking for any.
    keys = Credentials(
        credentials["aws_access_key_id"],
        credentials["aws_secret_access_key"],
        credentials.get("aws_session_token"),
    )
    request = AWSRequest("POST", url, dict(json_headers()), body)
    SigV4Auth(keys, "bedrock", region).add_auth(request)
    return Headers(request.headers.items())


def _count(body: bytes) -> bytes:
    try:
        return b'{"input_tokens":%d}' % orjson.loads(body)["inputTokens"]
    except (ValueError, KeyError, TypeError):
        raise TransportError("its reply is not a token count") from None


class EventStreamAsSse(Response):
    def __init__(self, reply: Response, secrets: Collection[str]) -> None:
        super().__init__(reply.status, reply.headers)
        self.headers["content-type"] = "text/event-stream"
        self._reply = reply
        self._secrets = secrets
        self._frames = EventStreamBuffer()
        self._undecoded = 0
        self._is_damaged = False

    async def read_chunk(self) -> bytes:
        while not self._is_damaged:
            chunk = await self._reply.read_chunk()
            if not chunk and self._undecoded:
                raise TransportError("the event stream ends inside a frame")
            if not chunk:
                return b""
            if events := self._decode(chunk):
                return events
        raise TransportError("the event stream has a damaged frame")

    async def aclose(self) -> None:
        await self._reply.aclose()

    def _decode(self, chunk: bytes) -> bytes:
        """The events that this chunk completes, up to any damaged frame."""
        self._frames.add_data(chunk)
        self._undecoded += len(chunk)
        events = []
        try:
            frame: Any  # botocore's stubs have the wrong types for a frame's parts.
            for frame in self._frames:
                self._undecoded -= frame.prelude.total_length
                events.append(self._event(frame))
        except _DAMAGE:
            self._is_damaged = True
        return b"".join(events)

    def _event(self, frame: Any) -> bytes:
        headers = frame.headers
        if headers.get(":message-type") != "event":
            name = str(headers.get(":exception-type") or headers.get(":error-code"))
            message = str(headers.get(":error-message") or message_in(frame.payload) or name)
            return error_event(_STATUS_OF.get(name.lower(), 500), redacted(message, self._secrets))
        if headers.get(":event-type") != "chunk":
            return b""
        data = base64.b64decode(orjson.loads(frame.payload)["bytes"])
        event = b"event: %s" % str(parse(data)["type"]).encode()
        # In JSON, a line break can only be layout.
        lines = (line.translate(None, b"\r\n") for line in (event, b"data: " + data))
        return b"\n".join(lines) + b"\n\n"
