"""Claude on Amazon Bedrock, through InvokeModel."""

import asyncio
import base64
import json
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from proxy.http import Headers, Response, TransportError, WholeResponse
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.eventstream import EventStreamAsSse
from proxy.upstream.outgoing import FIRST_VERSION, OutgoingRequest, Target, json_headers
from proxy.upstream.relay import ConnectionPools

_CLOUD_VERSION = "bedrock-2023-05-31"
_INLINE_BYTES = 2**20

logging.getLogger("botocore.auth").setLevel(logging.INFO)  # Its debug lines hold the session token.


class Bedrock:
    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools

    async def send(self, call: OutgoingRequest, target: Target) -> Response:
        provider, secrets = target.provider, target.credentials.values()
        base_url = provider.url or f"https://bedrock-runtime.{provider.region}.amazonaws.com"
        path, body = _path(call, target), _body(call, target)
        url = base_url.rstrip("/") + path
        sign = partial(_signed, url, body, provider.region or "", target.credentials)
        headers = await asyncio.to_thread(sign) if len(body) > _INLINE_BYTES else sign()
        reply = await self._connections.post(base_url, path, headers, body)
        reply = await in_anthropic_shape(reply, target.name, secrets)
        if reply.status == 200 and call.only_counts:
            return WholeResponse(200, reply.headers, _count(await reply.read()))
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
    version = _CLOUD_VERSION if call.version == FIRST_VERSION else call.version
    changes: dict[str, Any] = {"anthropic_version": version}
    if betas := call.betas_for(target.provider):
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
        return b'{"input_tokens":%d}' % json.loads(body)["inputTokens"]
    except (ValueError, KeyError, TypeError):
        raise TransportError("its reply is not a token count") from None
