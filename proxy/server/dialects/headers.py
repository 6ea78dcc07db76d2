"""The headers that cross the edge, in each direction."""

import re

import xxhash

from proxy import exact
from proxy.http import Headers
from proxy.prompt.clients import SESSION_HEADERS

_ABOUT_THE_BODY = frozenset(
    {"content-encoding", "content-length", "content-type", "etag", "transfer-encoding"}
)
_PLAIN_WORD = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_MOST_ADAPTED_NAMES = 20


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
