"""An estimate of a request's tokens, for models that their provider cannot count."""

from proxy.http import Headers, Response, WholeResponse, error_response
from proxy.planning.state import DEFAULT_SCALE
from proxy.prompt.reader import PromptReader
from proxy.prompt.spans import UnreadableError

ESTIMATED_HEADER = "x-tokenthrift-estimated"
CANNOT_COUNT = "it cannot count tokens for this model"

_CURRENT_TOKENIZER = 1.3
"""The `token_scale` of the models that `DEFAULT_SCALE` is for."""


def estimated_count(body: bytes, token_scale: float | None) -> Response:
    try:
        tokens = PromptReader(b"").read(body, "").tokens
    except UnreadableError as error:
        return error_response(400, "invalid_request_error", f"unreadable body: {error}")
    count = round(tokens * DEFAULT_SCALE * (token_scale or _CURRENT_TOKENIZER) / _CURRENT_TOKENIZER)
    headers = Headers({"content-type": "application/json", ESTIMATED_HEADER: "1"})
    return WholeResponse(200, headers, b'{"input_tokens":%d}' % count)
