"""litellm's process: a private Messages endpoint that ends when the gateway does."""

import asyncio
import hmac
import json
import os
import ssl
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import litellm
import msgspec
from aiohttp import web
from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter
from litellm.llms.custom_httpx.http_handler import get_ssl_configuration
from litellm.llms.vertex_ai.vertex_llm_base import VertexBase

from proxy import exact
from proxy.limits import DEFAULT_TIMEOUTS
from proxy.upstream.certificates import certificate_settings, configure
from proxy.upstream.errors import error_event, error_json, redacted
from proxy.upstream.outgoing import MESSAGES
from proxy.upstream.translated.process import DIRECT_HOST, OPTIONS_HEADER
from proxy.upstream.translated.reply import ChatRequest, ReplyWriter

# litellm takes any other field as one of its own options, `api_base` among them.
_TRANSLATED = (
    *("model", "max_tokens", "system", "messages", "tools", "tool_choice", "stop_sequences"),
    *("temperature", "top_p", "thinking", "output_config", "output_format"),
)
_SIGNED = ("thinking", "redacted_thinking")

_PASSWORD = web.AppKey("password", str)
_MAX_BODY_BYTES = 256 * 2**20
_MAX_HEADER_BYTES = 2**20
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-request-id")
_SECRET_OPTIONS = (
    *("api_key", "vertex_credentials"),
    *("aws_access_key_id", "aws_secret_access_key", "aws_session_token"),
)
_EVERY_CALL = {
    "num_retries": 0,
    "max_retries": 0,
    "drop_params": True,
    "timeout": DEFAULT_TIMEOUTS.upstream,
}


def to_chat(body: bytes, provider_type: str) -> ChatRequest:
    """A Messages request as Chat Completions: litellm's translation, mended where inexact."""
    request = json.loads(body)
    wanted: Any = {name: request[name] for name in _TRANSLATED if name in request}
    wanted["messages"] = [m for m in map(_without_thinking, request["messages"]) if m["content"]]
    translated, tool_names = LiteLLMAnthropicMessagesAdapter().translate_anthropic_to_openai(
        wanted, custom_llm_provider=provider_type
    )
    arguments: dict[str, Any] = dict(translated)
    inputs = _exact_inputs(body)
    for message in arguments["messages"]:
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = inputs.get(call["id"], call["function"]["arguments"])
    return ChatRequest(arguments, request.get("stream") is True, tool_names, frozenset(inputs))


def _without_thinking(message: dict[str, Any]) -> dict[str, Any]:
    """The message without thinking blocks, which only Claude can read."""
    if isinstance(message["content"], str):
        return message
    return message | {"content": [b for b in message["content"] if b["type"] not in _SIGNED]}


def _exact_inputs(body: bytes) -> dict[str, str]:
    """Each tool call's input, with its numbers as they were written."""
    return {
        block["id"]: exact.encode(block["input"]).decode()
        for message in exact.decode(body)["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == "tool_use"
    }


async def _messages(incoming: web.Request) -> web.StreamResponse:
    given = incoming.headers.get("authorization", "").encode(errors="replace")
    if not hmac.compare_digest(given, incoming.app[_PASSWORD].encode()):
        raise web.HTTPUnauthorized
    options = msgspec.json.decode(bytes.fromhex(incoming.headers[OPTIONS_HEADER]))
    if (host := options.pop(DIRECT_HOST, None)) and host not in os.environ["no_proxy"].split(","):
        os.environ["no_proxy"] += f",{host}"
    body = await incoming.read()
    try:
        chat = to_chat(body, options["custom_llm_provider"])
    except Exception as error:  # litellm fails on a malformed request in any number of ways.
        problem = f"tokenthrift: the request cannot be translated ({type(error).__name__}: {error})"
        return web.Response(status=400, body=error_json(400, problem))

    outgoing = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        if not chat.is_streamed:
            return web.Response(body=await _whole(chat, options), content_type="application/json")
        async with aclosing(_events(chat, options)) as events:
            async for event in events:
                await outgoing.prepare(incoming)
                await outgoing.write(event)
    except Exception as error:
        status = getattr(error, "status_code", None)
        status = status if isinstance(status, int) and 400 <= status < 600 else 502
        message = redacted(str(error), [options[key] for key in _SECRET_OPTIONS if key in options])
        if not outgoing.prepared:
            headers = getattr(error, "litellm_response_headers", None) or {}
            kept = {name: headers[name] for name in _RETRY_HEADERS if name in headers}
            return web.Response(status=status, headers=kept, body=error_json(status, message))
        await outgoing.write(error_event(status, message))
    return outgoing


async def _whole(chat: ChatRequest, options: dict[str, Any]) -> bytes:
    completion = await litellm.acompletion(**chat.arguments, **options, **_EVERY_CALL)
    return ReplyWriter(chat).whole(completion.model_dump())


async def _events(chat: ChatRequest, options: dict[str, Any]) -> AsyncGenerator[bytes, None]:
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = await litellm.acompletion(**chat.arguments, **options, **_EVERY_CALL, **streamed)
    writer = ReplyWriter(chat)
    async with aclosing(chunks):
        async for chunk in chunks:
            if events := writer.add(chunk.model_dump()):
                yield events
    yield writer.finish()


def _given_token(_: VertexBase, credentials: str, project_id: str) -> tuple[Any, str]:
    """Takes the place of litellm's own login to Google, since the gateway has the token."""
    from google.oauth2.credentials import Credentials  # An extra.

    return Credentials(credentials), project_id  # type: ignore[no-untyped-call]


async def _serve() -> None:
    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    app[_PASSWORD] = (await asyncio.to_thread(sys.stdin.readline)).strip()
    app.router.add_post(MESSAGES, _messages)
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, max_field_size=_MAX_HEADER_BYTES
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nobody reads the pipe from here on.
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)  # The gateway has gone, so there is nobody to finish a reply for.


if __name__ == "__main__":
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    litellm.disable_token_counter = True  # Or it would pass an estimate off as reported usage.
    VertexBase.load_auth = _given_token  # type: ignore[assignment, method-assign]
    trusted = get_ssl_configuration()  # The context that litellm's clients share.
    assert isinstance(trusted, ssl.SSLContext)
    trusted.load_default_certs()
    configure(trusted, certificate_settings())
    asyncio.run(_serve())
