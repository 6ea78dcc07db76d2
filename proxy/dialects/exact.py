"""JSON that comes out as it went in: numbers keep their spelling and lone surrogates survive."""

import json
import re
from typing import Any, NoReturn

import msgspec

Json = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_PLAIN_INTEGER = 18


def _integer(spelling: str) -> int | msgspec.Raw:
    plain = len(spelling) <= _LONGEST_PLAIN_INTEGER and spelling != "-0"
    return int(spelling) if plain else msgspec.Raw(spelling)


def _constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def decode(document: bytes | str) -> Any:
    """Fractions and long integers stay `msgspec.Raw`. Raises `ValueError` on bad JSON."""
    try:
        # The standard parser, because msgspec's rejects lone surrogates.
        return json.loads(
            document, parse_float=msgspec.Raw, parse_int=_integer, parse_constant=_constant
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decode_object(document: bytes | str) -> Json | None:
    try:
        value = decode(document)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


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
    return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted).encode()


def present(**fields: object) -> Json:
    """An object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
