"""Sending one request to one provider, in whatever way it takes requests."""

import asyncio
import importlib
import re
from typing import Protocol

from proxy.http import Response, TransportError, error_response
from proxy.limits import Timeouts
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.outgoing import OutgoingRequest, Target, json_headers
from proxy.upstream.relay import ConnectionPools
from proxy.upstream.translated.process import Translator
from proxy.upstream.vertex import Vertex
from routing_rules.providers import (
    ANTHROPIC,
    BEDROCK,
    VERTEX,
    CredentialError,
    Provider,
    read_credentials,
)
from routing_rules.upstreams import Upstream

# A name can come from the client, and goes into a URL that the gateway's credential opens.
_MODEL_NAME = re.compile(r"\w[\w.:@/+-]{0,255}", re.ASCII)


class _Adapter(Protocol):
    async def send(self, call: OutgoingRequest, target: Target) -> Response: ...


class Providers:
    def __init__(self, timeouts: Timeouts) -> None:
        self._connections = ConnectionPools(timeouts)
        self._translator = Translator(self._connections)
        self._adapters: dict[str, _Adapter] = {
            ANTHROPIC: AnthropicCompatible(self._connections),
            VERTEX: Vertex(self._connections),
        }

    async def send(self, call: OutgoingRequest, upstream: Upstream, provider: Provider) -> Response:
        if not _MODEL_NAME.fullmatch(upstream.model) or ".." in upstream.model:
            return error_response(404, "not_found_error", "`model` is not a model's name")
        try:
            credentials = read_credentials(provider)
        except CredentialError as error:
            raise TransportError(str(error)) from None
        target = Target(upstream.provider, provider, provider.name_of(upstream.model), credentials)
        if not provider.speaks_messages(upstream.model):
            return await self._translator.send(call, target)
        if provider.type == BEDROCK and BEDROCK not in self._adapters:
            # botocore takes a fifth of a second to import, which other requests must not wait for.
            module = await asyncio.to_thread(importlib.import_module, "proxy.upstream.bedrock")
            self._adapters[BEDROCK] = module.Bedrock(self._connections)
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
