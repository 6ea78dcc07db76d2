"""Loopback servers that speak Bedrock's, Vertex's and OpenAI's wire formats."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from urllib.parse import parse_qs, quote

from aiohttp import web

from proxy.http import Headers, Request, TransportError
from proxy.simulator import Simulator
from proxy.simulator.betas import PER_MESSAGE_EFFORT
from tests.support.gateway import listening, running

SECRETS = {
    "TEST_BEDROCK_KEY": "dummy-bedrock-key",
    "TEST_AWS_ID": "DUMMYACCESSKEYID",
    "TEST_AWS_SECRET": "dummy/aws+secret",
    "TEST_AWS_TOKEN": "dummy/session+token",
    "TEST_VERTEX_TOKEN": "dummy-vertex-token",
    "TEST_LOCAL_KEY": "dummy-local-key",
}
BEARER = "api_key: {env: TEST_BEDROCK_KEY}"
SIGV4 = (
    "aws_access_key_id: {env: TEST_AWS_ID}, aws_secret_access_key: {env: TEST_AWS_SECRET}, "
    "aws_session_token: {env: TEST_AWS_TOKEN}"
)
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
LONG = "The ledger balances when each entry has its counterpart. " * 400


def ask(model, text="Design a sharded queue and weigh the trade-offs.", **more):
    return {
        "model": model,
        "max_tokens": 2000,
        "messages": [{"role": "user", "content": text}],
    } | more


def aws_keys(profile):
    """A section of AWS's shared credentials file."""
    return (
        f"[{profile}]\naws_access_key_id = {SECRETS['TEST_AWS_ID']}\n"
        f"aws_secret_access_key = {SECRETS['TEST_AWS_SECRET']}\n"
    )


def frame(payload, **headers):
    """One message in AWS's event-stream framing."""
    encoded = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        encoded += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    prelude = struct.pack(">II", 16 + len(encoded) + len(payload), len(encoded))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk_frame(data):
    payload = json.dumps({"bytes": base64.b64encode(data).decode(), "p": "abcdef"}).encode()
    return frame(payload, message_type="event", event_type="chunk", content_type="application/json")


def exception_frame(name, message):
    payload = json.dumps({"message": message}).encode()
    return frame(payload, message_type="exception", exception_type=name)


@dataclass
class Seen:
    path: str
    headers: Headers
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Wire:
    url = ""

    def __init__(self):
        self.seen, self.refusals = [], []
        self.app = web.Application(client_max_size=2**25)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request):
        self.seen.append(Seen(request.raw_path, Headers(request.headers), await request.read()))
        return await self.answer(request, self.seen[-1])


class Cloud(Wire):
    """Unwraps a request for a simulator of its own, and wraps the reply."""

    def __init__(self, clock):
        super().__init__()
        betas = ["new-2027-01-01", "tool-search-tool-2025-10-19"]
        self.simulator = Simulator(clock, extra_betas=betas, extra_fields=["novel"])

    async def simulate(self, body, model, betas, path="/v1/messages"):
        version = body.pop("anthropic_version")
        assert version in (self.version, "2026-10-21")
        headers = Headers({"x-api-key": "cloud", "anthropic-version": "2023-06-01"})
        if betas:
            headers["anthropic-beta"] = betas
        body["model"] = re.search(r"claude-[a-z]+-\d(-\d)?", model)[0]
        return await self.simulator.send(Request("POST", path, headers, json.dumps(body).encode()))

    async def stream(self, request, reply, content_type, wrap):
        out = web.StreamResponse(headers={"content-type": content_type})
        await out.prepare(request)
        try:
            while events := await reply.read_chunk():
                await out.write(wrap(events))
        except TransportError:
            request.transport.close()
        finally:
            await reply.aclose()
        return out


class Bedrock(Cloud):
    version = "bedrock-2023-05-31"

    async def answer(self, request, seen):
        if not is_authorized(seen, "bedrock"):
            quoted = f"x-amz-security-token:{seen.headers.get('x-amz-security-token')}"
            return web.json_response({"message": f"Bad signature over {quoted}"}, status=403)
        model, action = re.fullmatch(r"/model/([^/]+)/([a-z-]+)", seen.path).groups()
        body, path = seen.json, "/v1/messages"
        if action == "count-tokens":
            body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
            path += "/count_tokens"
            assert body.pop("max_tokens") and model.startswith("anthropic.")
        assert not {"model", "stream"} & body.keys()
        if problem := _bedrock_refuses(model, action, body):
            self.refusals.append(problem)
            return web.json_response({"message": problem}, status=400)
        body |= {"stream": True} if action == "invoke-with-response-stream" else {}
        reply = await self.simulate(body, model, ",".join(body.pop("anthropic_beta", ())), path)
        if reply.is_event_stream:
            return await self.stream(request, reply, "application/vnd.amazon.eventstream", _frames)
        answer, headers = json.loads(await reply.read()), {"x-amzn-requestid": "aws-request"}
        if reply.status != 200:
            headers |= {k: v for k, v in reply.headers.items() if k == "retry-after"}
            answer = {"message": answer["error"]["message"]}
        elif action == "count-tokens":
            answer = {"inputTokens": answer["input_tokens"]}
        return web.json_response(answer, status=reply.status, headers=headers)


def _bedrock_refuses(model, action, body):
    """Bedrock's own rules, beyond those of the API."""
    betas = set(body.get("anthropic_beta", ()))
    if betas & {"claude-code-20250219", "advanced-tool-use-2025-11-20"}:
        return "invalid beta flag"
    if "haiku" in model and betas & PER_MESSAGE_EFFORT:
        return "invalid beta flag"
    if "haiku" in model and any("output_config" in message for message in body["messages"]):
        return "messages.output_config: Extra inputs are not permitted"
    if re.search("-4-[56]", model) and body["anthropic_version"] != Bedrock.version:
        return "Invalid API version"
    if "-5-6" in model and action == "count-tokens":
        return "The provided model doesn't support counting tokens."
    return None


def _frames(events):
    return b"".join(
        exception_frame("serviceUnavailableException", json.loads(data)["error"]["message"])
        if name == b"error"
        else chunk_frame(data)
        for name, data in re.findall(rb"event: (\w+)\ndata: (.*)\n", events)
    )


def is_authorized(seen, service):
    """SigV4 is worked out here from its specification, without botocore."""
    given = seen.headers.get("authorization", "")
    parts = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", given
    )
    if not parts:
        return given == f"Bearer {SECRETS['TEST_BEDROCK_KEY']}"
    key_id, scope, names, signature = parts.groups()
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    body_hash = hashlib.sha256(seen.body).hexdigest()
    canonical = "\n".join(["POST", quote(seen.path), "", headers, names, body_hash])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, digest])
    key = f"AWS4{SECRETS['TEST_AWS_SECRET']}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    is_ours = key_id == SECRETS["TEST_AWS_ID"] and scope.endswith(
        f"/us-east-1/{service}/aws4_request"
    )
    return is_ours and "host" in names and key.hex() == signature


class Vertex(Cloud):
    version = "vertex-2023-10-16"
    _PATH = r"/v1/projects/acme/locations/[\w-]+/publishers/anthropic/models/([^/]+):(\w+)"

    def __init__(self, clock):
        super().__init__(clock)
        self.token = SECRETS["TEST_VERTEX_TOKEN"]
        self.assertions = []

    async def answer(self, request, seen):
        if seen.path == "/token":
            self.assertions += parse_qs(seen.body.decode())["assertion"]
            return web.json_response({"access_token": self.token, "expires_in": 3600})
        if seen.headers.get("authorization") != f"Bearer {self.token}":
            error = {"code": 401, "message": "Invalid credentials", "status": "UNAUTHENTICATED"}
            return web.json_response([{"error": error}], status=401)
        model, action = re.fullmatch(self._PATH, seen.path).groups()
        body, path = seen.json, "/v1/messages"
        if model == "count-tokens":
            model, path = body.pop("model"), f"{path}/count_tokens"
        if not re.search("/locations/(global|us|eu)/", seen.path) and not re.search(
            "-4-[56]", model
        ):
            error = {"code": 404, "message": "Publisher Model was not found", "status": "NOT_FOUND"}
            return web.json_response({"error": error}, status=404)
        assert "model" not in body and bool(body.get("stream")) == (action == "streamRawPredict")
        reply = await self.simulate(body, model, seen.headers.get("anthropic-beta"), path)
        if reply.is_event_stream:
            return await self.stream(request, reply, "text/event-stream", bytes)
        return web.Response(status=reply.status, headers=reply.headers, body=await reply.read())


class ChatServer(Wire):
    """`respond` is given the request, and returns aiohttp's response."""

    respond = None

    async def answer(self, request, seen):
        return await self.respond(request)


def chat_chunk(delta=None, finish_reason=None, **more):
    choices = (
        [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    )
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "small"}
    return chunk | {"choices": choices} | more


def chat_stream(*chunks):
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)

    async def respond(request):
        return web.Response(text=body, content_type="text/event-stream")

    return respond


def chat_whole(message, finish_reason="stop", **more):
    choice = {
        "index": 0,
        "message": {"role": "assistant"} | message,
        "finish_reason": finish_reason,
    }
    completion = chat_chunk(**more) | {"object": "chat.completion", "choices": [choice]}

    async def respond(request):
        return web.json_response(completion)

    return respond


@asynccontextmanager
async def with_providers(folder):
    """A rig whose `use` loads rules with the providers `bedrock`, `vertex` and `local`."""
    async with AsyncExitStack() as stack:
        rig = await stack.enter_async_context(running(folder))
        rig.bedrock, rig.vertex, rig.local = Bedrock(rig.clock), Vertex(rig.clock), ChatServer()
        for wire in (rig.bedrock, rig.vertex, rig.local):
            wire.url = await stack.enter_async_context(listening(wire.app))

        async def use(
            rules,
            bedrock=BEARER,
            vertex="region: global, access_token: {env: TEST_VERTEX_TOKEN}",
            extends="lossless",
        ):
            await rig.restart(f"""
extends: {extends}
providers:
  bedrock: {{url: '{rig.bedrock.url}', region: us-east-1, {bedrock}}}
  vertex: {{type: vertex_ai, url: '{rig.vertex.url}', project: acme, {vertex}}}
  local: {{type: openai, url: '{rig.local.url}/v1', api_key: {{env: TEST_LOCAL_KEY}}}}
{rules}""")

        rig.use = use
        yield rig
