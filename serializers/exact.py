"""JSON read without loss, so that two texts can be compared for the same data."""

import json
import re
from itertools import accumulate
from typing import NoReturn, TypeAlias

Exact: TypeAlias = "tuple[tuple[str, Exact], ...] | list[Exact] | str | bytes | bool | None"
"""An object is a tuple of its pairs, in order, and a number is the bytes of its spelling."""

MAX_DEPTH = 64
"""Our own limit, since Python's depends on the caller's stack and so cannot be repeated."""

STRING = r'"(?:[^"\\]++|\\.)*+"'
_NOT_BRACKETS = re.compile(rf'(?:{STRING}|[^"\[\]{{}}]++)++')
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def parse(text: str) -> Exact:
    """The data of a JSON object or array. Raises ValueError, with the cause, for anything else."""
    try:
        data: Exact = json.loads(
            text,
            object_pairs_hook=tuple,
            parse_int=str.encode,
            parse_float=str.encode,
            parse_constant=_refuse_constant,
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if not isinstance(data, tuple | list):
        raise ValueError("a single value, not an object or an array")
    if text.count("[") + text.count("{") > MAX_DEPTH and _depth(text) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    return data


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _depth(valid_json: str) -> int:
    return max(accumulate(map(_DEPTH_CHANGE.__getitem__, _NOT_BRACKETS.sub("", valid_json))))
