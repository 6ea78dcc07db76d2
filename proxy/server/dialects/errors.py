"""Errors in the shape that OpenAI's clients expect."""

from proxy import exact
from proxy.exact import Json
from proxy.http import Headers, WholeResponse, error_response

CHAT_PATH = "/v1/chat/completions"
RESPONSES_PATH = "/v1/responses"
TOO_LONG = "context_length_exceeded"

_CODES = {
    "authentication_error": "invalid_api_key",
    "billing_error": "insufficient_quota",
    "rate_limit_error": "rate_limit_exceeded",
    "api_error": "server_error",
    "overloaded_error": "server_error",
    "timeout_error": "server_error",
}
_LONGEST_QUOTED_BODY = 500


class InvalidRequestError(Exception):
    """A request that cannot be put to Claude, and the parameter that is the cause."""

    def __init__(self, param: str | None, problem: str) -> None:
        super().__init__(f"`{param}` {problem}" if param else problem)
        self.param = param


def openai_error(error_type: str, message: str, param: str | None = None) -> Json:
    # Frameworks shorten their history when they see this code.
    overflow = "prompt is too long" in message
    code = TOO_LONG if overflow else _CODES.get(error_type)
    return {"message": message, "type": error_type, "param": param, "code": code}


def own_error(error_type: str, message: str, param: str | None = None) -> Json:
    return openai_error(error_type, f"tokenthrift: {message}", param)


def translate_error(body: bytes) -> Json:
    """Upstream's error, with its own type and words."""
    match exact.decode_object(body):
        case {"error": {"type": str(error_type), "message": str(message)}}:
            return openai_error(error_type, message)
    quoted = body[:_LONGEST_QUOTED_BODY].decode(errors="replace")
    return openai_error("api_error", quoted or "upstream sent an error with no body")


def with_alias_advice(error: Json, model: str) -> Json:
    """Upstream's 404 for another vendor's model, with the setting that mends it."""
    pattern = "gpt-*" if model.startswith("gpt-") else model[:100]
    advice = (
        "tokenthrift: upstream has no such model. Ask for `auto`, a tier or a Claude model,"
        f" or map the name to a tier in your rules file: `aliases: {{{pattern!r}: sonnet}}`"
    )
    message = f"{error['message']} ({advice})"
    return error | {"message": message, "param": "model", "code": "model_not_found"}


def json_response(status: int, body: Json, headers: Headers | None = None) -> WholeResponse:
    headers = Headers(headers or {})
    headers["content-type"] = "application/json"
    return WholeResponse(status, headers, exact.encode(body))


def error_for(path: str, status: int, error_type: str, message: str) -> WholeResponse:
    """An error of the gateway's own, in the dialect of `path`."""
    if path.startswith((CHAT_PATH, RESPONSES_PATH)):
        return json_response(status, {"error": own_error(error_type, message)})
    return error_response(status, error_type, message)
