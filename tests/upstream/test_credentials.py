"""Each credential goes where it is meant to, and nowhere else."""

import asyncio
import json
import logging

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.support.gateway import OPUS
from tests.upstream.wires import SECRETS, SIGV4, ask

CLIENT = {
    "x-api-key": "client-key",
    "authorization": "Bearer client-token",
    "cookie": "client-cookie",
    "anthropic-workspace-id": "client-workspace",
    "x-custom-auth": "client-custom",
}


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
async def test_nothing_of_the_clients_reaches_a_provider(rig, cloud):
    await rig.use(f"upstreams: {{'*': {cloud}}}")
    answer = await rig.post(ask(OPUS), CLIENT, path="/v1/messages?key=client-query")
    assert answer.status == 200 and "client-" not in repr(getattr(rig, cloud).seen)


async def test_nothing_reaches_the_default_upstream_when_no_model_is_served_there(rig):
    await rig.use("upstreams: {'claude-*': bedrock}")
    assert (await rig.post({"requests": []}, path="/v1/messages/batches")).status == 404
    assert (await rig.post(ask("another-model"))).status == 404
    assert (await rig.post(b"{not json")).status == 400
    assert OPUS in [model["id"] for model in (await rig.get("/v1/models")).json["data"]]
    assert not rig.simulator.calls and not rig.bedrock.seen


async def test_the_default_upstream_gets_the_rest_untouched(rig):
    await rig.use("upstreams: {'claude-haiku-*': bedrock}")
    body = json.dumps(ask(OPUS), indent=3).encode()
    await rig.post(body)
    await rig.post(b"{not json")
    assert [call.body for call in rig.simulator.calls] == [body, b"{not json"]
    assert rig.simulator.calls[0].credential == "sk-test-key"


@pytest.mark.parametrize("model", ["vertex/claude-fable-5-2", "claude-../../x", "claude-a?b#c"])
async def test_a_client_cannot_steer_the_gateways_credential(rig, model):
    await rig.use("upstreams: {'claude-*': bedrock}")
    assert (await rig.post(ask(model))).status == 404
    assert not rig.bedrock.seen and not rig.vertex.seen


async def test_a_web_page_cannot_spend_the_gateways_credential(rig):
    await rig.use("upstreams: {'claude-*': bedrock}")
    for path in ("/v1/messages", "/v1/chat/completions"):
        assert (await rig.post(ask(OPUS), {"origin": "https://site.example"}, path)).status == 403
    assert not rig.bedrock.seen


async def test_a_refused_credential_appears_nowhere(rig, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    await rig.use("upstreams: {'*': [bedrock, vertex]}", bedrock=SIGV4)
    monkeypatch.setenv("TEST_AWS_SECRET", "dummy-but-wrong")
    rig.vertex.token = "rotated"
    answer = await rig.post(ask(OPUS))
    message = answer.json["error"]["message"]
    assert answer.status == 403 and "provider 'bedrock' refused the gateway's own" in message
    assert "x-amz-security-token:[credential]" in message
    metrics = (await rig.get("/metrics")).raw
    await rig.stop()
    kept = [answer.raw, metrics, caplog.text.encode(), repr(rig.records).encode()]
    kept += [path.read_bytes() for path in rig.data_dir.iterdir() if path.is_file()]
    for secret in (*SECRETS.values(), "dummy-but-wrong"):
        assert not any(secret.encode() in text for text in kept)


async def test_a_redirect_is_followed_by_nobody(rig):
    async def redirect(request):
        return web.Response(status=307, headers={"location": rig.upstream + "/v1/messages"})

    rig.bedrock.url, rig.local.respond = rig.local.url, redirect
    await rig.use("upstreams: {'*': bedrock}")
    assert (await rig.post(ask(OPUS))).status == 502 and not rig.simulator.calls


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_is_read_as_saved_and_can_be_rotated(rig, encoding):
    await rig.use("upstreams: {'*': vertex}", vertex="region: global, access_token: {file: token}")
    missing = await rig.post(ask(OPUS))
    assert missing.status == 502 and "cannot be read" in missing.json["error"]["message"]
    for rig.vertex.token in ("first", "second"):
        (rig.folder / "token").write_bytes(f"{rig.vertex.token}\r\n".encode(encoding))
        assert (await rig.post(ask(OPUS))).status == 200


async def test_a_service_account_is_traded_for_one_token_until_that_is_refused(rig):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    account = {"client_email": "gateway@example.com", "token_uri": f"{rig.vertex.url}/token"}
    file = rig.folder / "key.json"
    await rig.use(
        "upstreams: {'*': vertex}", vertex="region: us, service_account: {file: key.json}"
    )

    file.write_text(json.dumps(account | {"private_key": "dummy-damaged"}))
    refused = await rig.post(ask(OPUS))
    assert b"JSON key" in refused.raw and b"dummy-damaged" not in refused.raw

    file.write_text(json.dumps(account | {"private_key": private.decode()}, indent=2))
    answers = await asyncio.gather(*(rig.post(ask(OPUS)) for _ in range(4)))
    assert {answer.status for answer in answers} == {200}
    (assertion,) = rig.vertex.assertions
    claims = jwt.decode(assertion, public, audience=account["token_uri"])
    assert claims["iss"] == account["client_email"] and claims["scope"].endswith("cloud-platform")

    rig.vertex.token = "after-revocation"
    assert [(await rig.post(ask(OPUS))).status for _ in range(2)] == [401, 200]
