"""The transport that lets OpenAI's clients use a gateway that speaks only Messages."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from urllib.parse import parse_qs, unquote

import xxhash

from proxy import exact
from proxy.exact import Json
from proxy.http import (
    Clock,
    Headers,
    Request,
    Response,
    Transport,
    TransportError,
    WholeResponse,
    error_response,
)
from proxy.limits import MAX_BODY_BYTES
from proxy.offload import offload_if
from proxy.prompt.clients import SESSION_HEADERS
from proxy.server.dialects import errors
from proxy.server.dialects.chat import ChatWriter, read_chat
from proxy.server.dialects.enforcement import Caution
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.reply import MALFORMED, DialectWriter, ReplyReader, TranslatedStream
from proxy.server.dialects.responses import ResponsesWriter, read_responses
from proxy.server.dialects.translation import OpenAIRequest, offered_models, support_for, translate
from routing_rules.loader import RuleSet

_LARGE_BODY = 256 * 1024
"""Translated in a thread from this size, so that streams in flight keep moving."""

_Reader = Callable[[Fields], OpenAIRequest]
_DIALECTS: dict[str, tuple[_Reader, Callable[[Fields, int], DialectWriter]]] = {
    errors.CHAT_PATH: (read_chat, ChatWriter),
    errors.RESPONSES_PATH: (read_responses, ResponsesWriter),
}

MODELS_PATH = "/v1/models"

_EMPTY_LIST = b'{"data":[],"has_more":false,"first_id":null,"last_id":null}'
_UNKNOWN_DATE = "1970-01-01T00:00:00Z"

_ABOUT_THE_BODY = frozenset(
    {"content-encoding", "content-length", "content-type", "etag", "transfer-encoding"}
)
_PLAIN_WORD = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_MOST_ADAPTED_NAMES = 20
_ABOUT_SEARCH = re.compile(r"web.search", re.IGNORECASE)
_ABOUT_A_SCHEMA = re.compile(
    r"schema|grammar|keyword|\bstrict|\btools\.\d|\.format\b", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class _TranslatedCall:
    """A translated request, and what translates its reply."""

    request: Request
    reader: ReplyReader
    writer: DialectWriter
    adapted: list[str]
    streamed: bool
    foreign_model: str | None
    """The model's name, if it is not Claude's and no alias stands for it."""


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
            return errors.error_for(request.path, 413, "request_too_large", "the limit is 128 MB")
        try:
            return await _translate_reply(*await self._call(request, body))
        except errors.InvalidRequestError as refusal:
            error = errors.own_error("invalid_request_error", str(refusal), refusal.param)
            return errors.json_response(400, {"error": error})
        except TransportError as error:
            return errors.error_for(request.path, 502, "api_error", f"upstream failed: {error}")

    async def _call(self, request: Request, body: bytes) -> tuple[Response, _TranslatedCall]:
        """Sends the translation, and a lesser one while upstream refuses its search or schemas."""
        prepare = partial(_prepare, request, body, self._rules(), int(self._clock()))
        is_large = len(body) > _LARGE_BODY
        (caution, *others), may_search = Caution, True
        call = await offload_if(is_large, partial(prepare, caution, may_search))
        reply = await self._inner.send(call.request)
        while reply.status == 400:
            reply = WholeResponse(400, reply.headers, await reply.read())
            problem = errors.translate_error(reply.body)["message"]
            if may_search and _ABOUT_SEARCH.search(problem):
                may_search = False
            elif others and _ABOUT_A_SCHEMA.search(problem):
                caution, *others = others
            else:
                break
            try:
                again = await offload_if(is_large, partial(prepare, caution, may_search))
            except errors.InvalidRequestError:
                break  # `tool_choice` forces the search, and upstream has said why it cannot.
            if again.request.body != call.request.body:
                call, reply = again, await self._inner.send(again.request)
        return reply, call


def _prepare(
    request: Request, body: bytes, rules: RuleSet, now: int, caution: Caution, may_search: bool
) -> _TranslatedCall:
    read, new_writer = _DIALECTS[request.path]
    fields = _parse(body)
    try:
        parsed = read(fields)
        if not may_search:
            parsed.tool_table.drop_web_search()
        model = fields.need("model", str)
        translation = translate(parsed, support_for(model, rules), caution)
    except RecursionError:
        raise errors.InvalidRequestError(None, "the body is nested too deeply") from None
    headers = request_headers(request.headers, fields.get("prompt_cache_key", str))
    headers["content-type"] = "application/json"
    writer = new_writer(fields, now)
    return _TranslatedCall(
        Request("POST", "/v1/messages", headers, translation.body),
        ReplyReader(writer, parsed.tool_table, translation.prefix),
        writer,
        translation.adapted,
        streamed=bool(fields.get("stream", bool)),
        foreign_model=None if "claude" in rules.rules.baseline_model(model).lower() else model,
    )


async def _translate_reply(reply: Response, call: _TranslatedCall) -> Response:
    headers = reply_headers(reply.headers, call.adapted)
    if reply.status != 200:
        error = errors.translate_error(await reply.read())
        if reply.status == 404 and call.foreign_model:
            error = errors.with_alias_advice(error, call.foreign_model)
        if error["code"] == errors.TOO_LONG and call.streamed and _is_from_codex(call.request):
            # Codex compacts only if it is told in a stream. After a 400 it sends the same again.
            call.writer.fail(error)
            headers["content-type"] = "text/event-stream"
            return WholeResponse(200, headers, call.writer.take_frames())
        return errors.json_response(reply.status, {"error": error}, headers)
    if call.streamed:
        headers["content-type"] = "text/event-stream"
        return TranslatedStream(reply, headers, call.reader, call.writer)
    try:
        call.reader.read_message(exact.decode(await reply.read()))
    except MALFORMED as error:
        raise TransportError("its reply is not a message") from error
    return errors.json_response(200, call.writer.document(), headers)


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
        raise errors.InvalidRequestError(None, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise errors.InvalidRequestError(None, "the body must be a JSON object")
    return Fields(document)


async def answer_on_models(request: Request, inner: Transport, offered: list[str]) -> Response:
    anthropic = "anthropic-version" in request.headers or "x-api-key" in request.headers
    try:
        if request.path == MODELS_PATH:
            return await _list(request, inner, offered, anthropic)
        name = unquote(request.path.removeprefix(f"{MODELS_PATH}/"))
        if anthropic and name not in offered:
            return await inner.send(request)
        return await _describe(request, inner, name if name in offered else None, anthropic)
    except TransportError as error:
        problem = f"upstream failed: {error}"
        if anthropic:
            return error_response(502, "api_error", problem)
        return errors.json_response(502, {"error": errors.own_error("api_error", problem)})


async def _describe(
    request: Request, inner: Transport, offered: str | None, anthropic: bool
) -> Response:
    reply = await inner.send(Request("GET", request.target, request_headers(request.headers), b""))
    status, body, headers = reply.status, await reply.read(), reply_headers(reply.headers)
    if offered and status == 404:
        model = _own_model(offered)
        return errors.json_response(200, model if anthropic else _openai_model(model), headers)
    if anthropic:
        return WholeResponse(status, reply.headers, body)
    found = exact.decode_object(body) if status == 200 else None
    if found and isinstance(found.get("id"), str):
        return errors.json_response(200, _openai_model(found), headers)
    error = {"error": errors.translate_error(body)}
    return errors.json_response(status if status >= 400 else 502, error, headers)


async def _list(
    request: Request, inner: Transport, offered: list[str], anthropic: bool
) -> Response:
    # OpenAI's list has no pages.
    target = request.target if anthropic else f"{MODELS_PATH}?limit=1000"
    reply = await inner.send(Request("GET", target, request_headers(request.headers), b""))
    status, body, headers = reply.status, await reply.read(), reply_headers(reply.headers)
    if status == 404:  # Not every upstream has a list.
        status, body = 200, _EMPTY_LIST
    page = exact.decode_object(body) if status == 200 else None
    if page is None or not _is_model_list(page):
        if anthropic:
            return WholeResponse(status, reply.headers, body)
        error = {"error": errors.translate_error(body)}
        return errors.json_response(status if status >= 400 else 502, error, headers)

    query = parse_qs(target.partition("?")[2])
    page = _with_offered(page, offered, first=not {"after_id", "before_id"} & query.keys())
    if not anthropic:
        page = {"object": "list", "data": [_openai_model(model) for model in page["data"]]}
    return errors.json_response(200, page, headers)


def _is_model_list(page: Json) -> bool:
    models = page.get("data")
    return isinstance(models, list) and all(
        isinstance(model, dict) and isinstance(model.get("id"), str) for model in models
    )


def _with_offered(page: Json, offered: list[str], *, first: bool) -> Json:
    """A page of models, with the gateway's own added to the first. Cursors stay upstream's."""
    if not first:
        return page | {"data": [model for model in page["data"] if model["id"] not in offered]}
    listed = {model["id"] for model in page["data"]}
    added = [_own_model(name) for name in dict.fromkeys(offered) if name not in listed]
    return page | {"data": added + page["data"]}


def _own_model(name: str) -> Json:
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": _UNKNOWN_DATE,
        "lifecycle": "active",
    }


def _openai_model(model: Json) -> Json:
    created = 0
    with suppress(TypeError, ValueError):
        created = int(datetime.fromisoformat(model.get("created_at", "")).timestamp())
    owner = "anthropic" if model["id"].startswith("claude-") else "tokenthrift"
    return {"id": model["id"], "object": "model", "created": created, "owned_by": owner}


def _without_body_headers(headers: Headers) -> Headers:
    return Headers((n, v) for n, v in headers.items() if n.lower() not in _ABOUT_THE_BODY)


def request_headers(client: Headers, conversation_id: str | None = None) -> Headers:
    """The headers for upstream. The credential stays, as Claude takes a bearer key too."""
    headers = _without_body_headers(client)
    headers["accept-encoding"] = "identity"
    headers.setdefault("anthropic-version", "2023-06-01")
    if conversation_id and not any(name in headers for name in SESSION_HEADERS):
        if not _PLAIN_WORD.fullmatch(conversation_id):
            conversation_id = xxhash.xxh3_128_hexdigest(exact.encode(conversation_id))
        headers["x-tokenthrift-session"] = conversation_id
    return headers


def reply_headers(upstream: Headers, adapted: list[str] | None = None) -> Headers:
    headers = _without_body_headers(upstream)
    if request_id := headers.get("request-id"):
        headers.setdefault("x-request-id", request_id)
    # Unknown parameters are named by the client, so only plain words may reach a header.
    if names := [name for name in dict.fromkeys(adapted or ()) if _PLAIN_WORD.fullmatch(name)]:
        headers["x-tokenthrift-adapted"] = ", ".join(names[:_MOST_ADAPTED_NAMES])
    return headers
