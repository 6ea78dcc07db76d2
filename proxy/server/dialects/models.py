"""`GET /v1/models[/ID]`: upstream's models with `auto` and the tiers, in the caller's dialect."""

from contextlib import suppress
from datetime import datetime
from urllib.parse import parse_qs, unquote

from proxy import exact
from proxy.exact import Json
from proxy.http import Request, Response, Transport, TransportError, WholeResponse, error_response
from proxy.server.dialects.errors import json_response, own_error, translate_error
from proxy.server.dialects.headers import reply_headers, request_headers

MODELS_PATH = "/v1/models"

_EMPTY_LIST = b'{"data":[],"has_more":false,"first_id":null,"last_id":null}'
_UNKNOWN_DATE = "1970-01-01T00:00:00Z"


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
        return json_response(502, {"error": own_error("api_error", problem)})


async def _describe(
    request: Request, inner: Transport, offered: str | None, anthropic: bool
) -> Response:
    reply = await inner.send(Request("GET", request.target, request_headers(request.headers), b""))
    status, body, headers = reply.status, await reply.read(), reply_headers(reply.headers)
    if offered and status == 404:
        model = _own_model(offered)
        return json_response(200, model if anthropic else _openai_model(model), headers)
    if anthropic:
        return WholeResponse(status, reply.headers, body)
    found = exact.decode_object(body) if status == 200 else None
    if found and isinstance(found.get("id"), str):
        return json_response(200, _openai_model(found), headers)
    return json_response(
        status if status >= 400 else 502, {"error": translate_error(body)}, headers
    )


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
        error = {"error": translate_error(body)}
        return json_response(status if status >= 400 else 502, error, headers)

    query = parse_qs(target.partition("?")[2])
    page = _with_offered(page, offered, first=not {"after_id", "before_id"} & query.keys())
    if not anthropic:
        page = {"object": "list", "data": [_openai_model(model) for model in page["data"]]}
    return json_response(200, page, headers)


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
