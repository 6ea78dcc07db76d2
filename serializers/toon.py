"""TOON under a one-line legend, and the search for the tables on which it can win.

Any change to the output needs a new version in `ENCODER`, with this one kept beside it.
"""

import json
import math

import toon_format

from serializers.compact import hides_characters
from serializers.exact import Exact

ENCODER = "toon/1"
LEGEND = "JSON shown as TOON: key[N]{a,b}: heads N rows of comma-separated values."

# The library would write 1.10 as 1.1. So a number goes through it as a string behind this
# noncharacter, which needs no quotes and is then taken out.
_NUMBER_MARK = "\uffff"


def encode(text: str, data: Exact) -> str | None:
    """`text`, whose parsed form is `data`, as TOON. None unless it decodes to exactly `data`."""
    if hides_characters(text):
        return None
    try:
        marked = json.loads(text, parse_int=_marked, parse_float=_marked)
        body = toon_format.dumps(marked).replace(_NUMBER_MARK, "")
        decoded = toon_format.loads(
            body, object_pairs_hook=tuple, parse_int=str.encode, parse_float=_finite_spelling
        )
    except ValueError:
        return None
    return f"{LEGEND}\n{body}" if decoded == data else None


def has_table(data: Exact, min_rows: int) -> bool:
    """Whether, at any depth, that many objects of one shape make up an array or an object."""
    if isinstance(data, tuple):
        children = [value for _, value in data]
    elif isinstance(data, list):
        children = data
    else:
        return False
    if children and len(children) >= min_rows:
        first = children[0]
        if isinstance(first, tuple) and all(_same_columns(first, row) for row in children):
            return True
    return any(has_table(child, min_rows) for child in children if isinstance(child, tuple | list))


def _same_columns(first: Exact, other: Exact) -> bool:
    """A cell holds a plain value. A nested object is a group of columns, and an array is not."""
    if not isinstance(first, tuple):
        return not isinstance(first, list) and not isinstance(other, tuple | list)
    return (
        isinstance(other, tuple)
        and len(first) == len(other) > 0
        and all(
            a[0] == b[0] and _same_columns(a[1], b[1]) for a, b in zip(first, other, strict=True)
        )
    )


def _marked(spelling: str) -> str:
    return _NUMBER_MARK + spelling


def _finite_spelling(spelling: str) -> bytes:
    if math.isinf(float(spelling)):
        raise ValueError(f"TOON decoders refuse {spelling}")
    return spelling.encode()
