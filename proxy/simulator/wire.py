"""JSON that may hold lone surrogates, and errors in the provider's shape."""

import json
from typing import Any, NoReturn

import msgspec
import orjson

Json = dict[str, Any]

MAX_BODY_BYTES = 128 * 1024 * 1024

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Refusal(Exception):
    """A request that the provider answers with an error."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code

    def as_json(self) -> Json:
        fallback = "api_error" if self.status >= 500 else "invalid_request_error"
        error: Json = {"type": _ERROR_TYPES.get(self.status, fallback), "message": self.message}
        if self.code:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error}


def too_large() -> Refusal:
    return Refusal("Request exceeds the maximum allowed size of 128 MB", 413)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def decode(raw: bytes | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError:
        return json.loads(bytes(raw).decode(), parse_constant=_refuse_constant)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def compact(value: object, *, sort_keys: bool = False) -> str:
    """One spelling of a value, whatever layout and escapes it arrived in."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, sort_keys=sort_keys)


def canonical(value: object, *, sort_keys: bool = False) -> bytes:
    """The same for hashing, where it does not matter how an exponent is spelled."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:  # A lone surrogate, a very large integer or deep nesting.
        return utf8(compact(value, sort_keys=sort_keys))


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


_KINDS = {dict: "dictionary", list: "list", str: "string", int: "integer", bool: "boolean"}


def field(holder: Json, name: str, kind: type, path: str = "", *, required: bool = False) -> Any:
    """A member of the given JSON type. An optional one may be absent or null, giving None."""
    value = holder.get(name)
    if value is None:
        if required:
            raise Refusal(f"{path}{name}: Field required")
    elif type(value) is not kind:
        raise Refusal(f"{path}{name}: Input should be a valid {_KINDS[kind]}")
    return value
