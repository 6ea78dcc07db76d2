"""Other providers' replies, with Anthropic's headers and errors."""

import json
from collections.abc import Iterable

from proxy import sse
from proxy.http import Headers, Response, WholeResponse
from proxy.plain_json import parse_or_none

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_KEPT_HEADERS = ("content-type", "request-id", "retry-after", "x-should-retry", "anthropic-")
_REQUEST_IDS = ("x-amzn-requestid", "x-request-id")
_LONGEST_MESSAGE = 4000


def error_json(status: int, message: str) -> bytes:
    kind = _TYPES.get(status, "invalid_request_error" if 400 <= status < 500 else "api_error")
    error = {"type": kind, "message": message[:_LONGEST_MESSAGE]}
    return json.dumps({"type": "error", "error": error}).encode()


def error_event(status: int, message: str) -> bytes:
    return sse.frame("error", error_json(status, message))


def redacted(text: str, secrets: Iterable[str]) -> str:
    """The text without secrets. Providers quote what they were sent, even session tokens."""
    for secret in secrets:
        text = text.replace(secret, "[credential]")
    return text


def message_in(body: bytes) -> str:
    """The message of an AWS, Google or OpenAI error, or else the body itself."""
    found = parse_or_none(body)
    found = found[0] if isinstance(found, list) and found else found
    for key in ("error", "message", "Message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return found if isinstance(found, str) else body.decode(errors="replace")


async def in_anthropic_shape(reply: Response, provider: str, secrets: Iterable[str]) -> Response:
    """Converts a reply, keeping the status and wording, which clients match to recover."""
    received = reply.headers.items()
    headers = Headers((n, v) for n, v in received if n.lower().startswith(_KEPT_HEADERS))
    for name in _REQUEST_IDS:
        if name in reply.headers:
            headers.setdefault("request-id", reply.headers[name])
    if reply.status == 200:
        reply.headers = headers
        return reply
    body = await reply.read()
    found, message = parse_or_none(body), redacted(message_in(body), secrets)
    refused = f"tokenthrift: provider '{provider}' refused the gateway's own credential"
    if reply.status == 401:
        body = error_json(401, refused)  # The provider's wording may show part of the key.
    elif reply.status == 403:
        body = error_json(403, f"{refused}: {message}")
    elif isinstance(found, dict) and found.get("type") == "error" and message == message_in(body):
        body = redacted(body.decode("latin-1"), secrets).encode("latin-1")
    else:
        body = error_json(reply.status, message or f"provider '{provider}' gave no reason")
    headers["content-type"] = "application/json"
    # A redirect is never followed, by the gateway or by the client.
    return WholeResponse(reply.status if reply.status >= 400 else 502, headers, body)
