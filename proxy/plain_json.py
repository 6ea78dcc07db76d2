"""Reading JSON for its names, counts and messages, where no value is passed on as it was read.

An integer beyond 64 bits comes out as a float. Where that matters, use `proxy.exact`.
"""

import json
from typing import Any

import orjson


def parse(document: bytes | str) -> Any:
    """Raises `ValueError`."""
    try:
        return orjson.loads(document)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(document)  # It also takes lone surrogates, which the API allows.
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_or_none(document: bytes) -> Any:
    try:
        return parse(document)
    except ValueError:
        return None
