"""The transport that lets OpenAI's clients use a gateway that speaks only Messages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy import exact
from proxy.http import Clock, Request, Response, Transport, TransportError, WholeResponse
from proxy.limits import MAX_BODY_BYTES
from proxy.offload import offload_if
from proxy.server.dialects.chat import ChatWriter, read_chat
from proxy.server.dialects.errors import (
    CHAT_PATH,
    RESPONSES_PATH,
    TOO_LONG,
    InvalidRequestError,
    error_for,
    json_response,
    own_error,
    translate_error,
)
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.headers import reply_headers, request_headers
from proxy.server.dialects.models import MODELS_PATH, answer_on_models
from proxy.server.dialects.reply import MALFORMED, DialectWriter, ReplyReader, TranslatedStream
from proxy.server.dialects.responses import ResponsesWriter, read_responses
from proxy.server.dialects.translation import OpenAIRequest, offered_models, support_for, translate
from routing_rules.loader import RuleSet

_LARGE_BODY = 256 * 1024
"""Translated in a thread from this size, so that streams in flight keep moving."""

_Reader = Callable[[Fields], OpenAIRequest]
_DIALECTS: dict[str, tuple[_Reader, Callable[[Fields, int], DialectWriter]]] = {
    CHAT_PATH: (read_chat, ChatWriter),
    RESPONSES_PATH: (read_responses, ResponsesWriter),
}


@dataclass(frozen=True, slots=True)
class _TranslatedCall:
    """A translated request, and what translates its reply."""

    request: Request
    reader: ReplyReader
    writer: DialectWriter
    adapted: list[str]
    streamed: bool


class Edge:
    """Answers OpenAI's endpoints and the list of models. All else goes to `inner` untouched."""

    def __init__(self, inner: Transport, rules: Callable[[], RuleSet], clock: Clock) -> None:
        self._inner = inner
        self._rules = rules
        self._clock = clock

    async def send(self, request: Request) -> Response:
        if request.method == "GET" and request.path.startswith(MODELS_PATH):
            return await answer_on_models(request, self._inner, offered_models(self._rules()))
        if request.method != "POST" or request.path not in _DIALECTS:
            return await self._inner.send(request)
        body = await _whole_body(request)
        if body is None:
            return error_for(request.path, 413, "request_too_large", "the limit is 128 MB")
        prepare = partial(_prepare, request, body, self._rules(), int(self._clock()))
        try:
            call = await offload_if(len(body) > _LARGE_BODY, prepare)
            return await _translate_reply(await self._inner.send(call.request), call)
        except InvalidRequestError as refusal:
            error = own_error("invalid_request_error", str(refusal), refusal.param)
            return json_response(400, {"error": error})
        except TransportError as error:
            return error_for(request.path, 502, "api_error", f"upstream failed: {error}")


def _prepare(request: Request, body: bytes, rules: RuleSet, now: int) -> _TranslatedCall:
    read, new_writer = _DIALECTS[request.path]
    fields = _parse(body)
    try:
        parsed = read(fields)
        translation = translate(parsed, support_for(fields.need("model", str), rules))
    except RecursionError:
        raise InvalidRequestError(None, "the body is nested too deeply") from None
    headers = request_headers(request.headers, fields.get("prompt_cache_key", str))
    headers["content-type"] = "application/json"
    writer = new_writer(fields, now)
    return _TranslatedCall(
        Request("POST", "/v1/messages", headers, translation.body),
        ReplyReader(writer, parsed.tool_table, translation.prefix),
        writer,
        translation.adapted,
        streamed=bool(fields.get("stream", bool)),
    )


async def _translate_reply(reply: Response, call: _TranslatedCall) -> Response:
    headers = reply_headers(reply.headers, call.adapted)
    if reply.status != 200:
        error = translate_error(await reply.read())
        if error["code"] == TOO_LONG and call.streamed and _is_from_codex(call.request):
            # Codex compacts only if it is told in a stream. After a 400 it sends the same again.
            call.writer.fail(error)
            headers["content-type"] = "text/event-stream"
            return WholeResponse(200, headers, call.writer.take_frames())
        return json_response(reply.status, {"error": error}, headers)
    if call.streamed:
        headers["content-type"] = "text/event-stream"
        return TranslatedStream(reply, headers, call.reader, call.writer)
    try:
        call.reader.read_message(exact.decode(await reply.read()))
    except MALFORMED as error:
        raise TransportError("its reply is not a message") from error
    return json_response(200, call.writer.document(), headers)


def _is_from_codex(request: Request) -> bool:
    return "codex" in request.headers.get("user-agent", "").lower()


async def _whole_body(request: Request) -> bytes | None:
    """The request's body, or None if it is too large."""
    if isinstance(request.body, bytes):
        return request.body
    body = bytearray()
    async for chunk in request.body:
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


def _parse(body: bytes) -> Fields:
    try:
        document = exact.decode(body)
    except ValueError as error:
        raise InvalidRequestError(None, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidRequestError(None, "the body must be a JSON object")
    return Fields(document)
