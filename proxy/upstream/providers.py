"""Sending one request to one provider, in whatever way it takes requests."""

import asyncio
import importlib
import re
from typing import Protocol

from proxy.http import Response, TransportError, error_response
from proxy.limits import Timeouts
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.outgoing import Outgoing, Target, json_headers
from proxy.upstream.relay import Hosts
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


class _Wire(Protocol):
    async def send(self, call: Outgoing, target: Target) -> Response: ...


class Providers:
    def __init__(self, timeouts: Timeouts) -> None:
        self._hosts = Hosts(timeouts)
        self._translator = Translator(self._hosts)
        self._wires: dict[str, _Wire] = {
            ANTHROPIC: Compatible(self._hosts),
            VERTEX: Vertex(self._hosts),
        }

    async def send(self, call: Outgoing, upstream: Upstream, provider: Provider) -> Response:
        if not _MODEL_NAME.fullmatch(upstream.model) or ".." in upstream.model:
            return error_response(404, "not_found_error", "`model` is not a model's name")
        try:
            credentials = read_credentials(provider)
        except CredentialError as error:
            raise TransportError(str(error)) from None
        target = Target(upstream.provider, provider, provider.name_of(upstream.model), credentials)
        if not provider.speaks_messages(upstream.model):
            return await self._translator.send(call, target)
        if provider.type == BEDROCK and BEDROCK not in self._wires:
            # botocore takes a fifth of a second to import, which other requests must not wait for.
            module = await asyncio.to_thread(importlib.import_module, "proxy.upstream.bedrock")
            self._wires[BEDROCK] = module.Bedrock(self._hosts)
        return await self._wires[provider.type].send(call, target)

    async def aclose(self) -> None:
        await self._hosts.aclose()
        await self._translator.aclose()


class Compatible:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    async def send(self, call: Outgoing, target: Target) -> Response:
        provider, headers = target.provider, json_headers()
        headers["anthropic-version"] = call.version
        if betas := call.betas_for(provider):
            headers["anthropic-beta"] = ",".join(betas)
        if key := target.credentials.get("api_key"):
            headers["x-api-key"] = key
        body = call.body_with({"model": target.model}, provider.drop_fields)
        reply = await self._hosts.post(provider.url or "", call.request.path, headers, body)
        return await in_anthropic_shape(reply, target.name, target.credentials.values())
