"""JSON that comes out as it went in: numbers keep their spelling and lone surrogates survive."""

import json
from typing import Any, NoReturn

import msgspec

from proxy.prompt.irregular_json import MAX_VALUES, has_too_many_values
from proxy.prompt.spans import pause_after

Json = dict[str, Any]

_LONGEST_PLAIN_INTEGER = 18
_STEP = 2**16


def _integer(spelling: str) -> int | msgspec.Raw:
    plain = len(spelling) <= _LONGEST_PLAIN_INTEGER and spelling != "-0"
    return int(spelling) if plain else msgspec.Raw(spelling)


def _constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def decode(document: bytes | str) -> Any:
    """Parses JSON, keeping fractions and long integers as `msgspec.Raw`. Raises `ValueError`."""
    is_large = len(document) > MAX_VALUES
    if is_large and has_too_many_values(
        document.encode(errors="replace") if isinstance(document, str) else document
    ):
        raise ValueError(f"it has more than {MAX_VALUES:,} values, which is the limit")
    try:
        # The standard parser, because msgspec's rejects lone surrogates.
        return json.loads(
            document,
            parse_float=msgspec.Raw,
            parse_int=_integer,
            parse_constant=_constant,
            # Other threads get their turn only while Python code runs.
            object_hook=(lambda value: value) if is_large else None,
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    finally:
        pause_after(len(document))


def decode_object(document: bytes | str) -> Json | None:
    try:
        value = decode(document)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def loads_or_none(document: bytes) -> Any:
    """Parses JSON with ordinary numbers, for reading only. Lone surrogates are accepted."""
    try:
        return json.loads(document)
    except (ValueError, RecursionError):
        return None


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        pass
    if isinstance(value, dict):
        return b"{%b}" % b",".join(encode(key) + b":" + encode(v) for key, v in value.items())
    if isinstance(value, list):
        return b"[%b]" % b",".join(map(encode, value))
    quoted = json.dumps(value, ensure_ascii=False)
    pause_after(len(quoted))
    # A lone surrogate is all that UTF-8 refuses, and this handler spells it as JSON does.
    steps = range(0, len(quoted), _STEP)
    return b"".join([quoted[at : at + _STEP].encode(errors="backslashreplace") for at in steps])


def present(**fields: object) -> Json:
    """An object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
