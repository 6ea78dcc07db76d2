"""Another server that speaks Anthropic's API, with a key of the gateway's own."""

from proxy.http import Response
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.hosts import Hosts
from proxy.upstream.outgoing import Outgoing, Target, json_headers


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
