"""Claude on Google Vertex AI, through rawPredict."""

from urllib.parse import quote

from proxy.http import Response
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.google_tokens import GoogleTokens
from proxy.upstream.hosts import Hosts
from proxy.upstream.outgoing import FIRST_VERSION, Outgoing, Target, json_headers

_FIRST_VERSION_HERE = "vertex-2023-10-16"
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class Vertex:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._tokens = GoogleTokens(hosts)

    async def send(self, call: Outgoing, target: Target) -> Response:
        provider, account = target.provider, target.credentials.get("service_account")
        token = await self._tokens.get(account) if account else target.credentials["access_token"]
        headers = json_headers(authorization=f"Bearer {token}")
        if betas := call.betas_for(provider):
            headers["anthropic-beta"] = ",".join(betas)
        version = _FIRST_VERSION_HERE if call.version == FIRST_VERSION else call.version
        changes = {"anthropic_version": version, "model": target.model}
        dropped = provider.drop_fields if call.only_counts else ("model", *provider.drop_fields)
        body = call.body_with(changes, dropped)

        region = provider.region or ""
        host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
        model = "count-tokens" if call.only_counts else quote(target.model, safe="@")
        path = (
            f"/v1/projects/{provider.project}/locations/{region}/publishers/anthropic/models/"
            f"{model}:{'streamRawPredict' if call.is_streamed else 'rawPredict'}"
        )
        reply = await self._hosts.post(provider.url or f"https://{host}", path, headers, body)
        if reply.status == 401 and account:
            self._tokens.forget(account)
        return await in_anthropic_shape(reply, target.name, [token])
