"""Compact JSON: the same text without its whitespace and its needless escapes.

Any change to the output needs a new version in `ENCODER`, with this one kept beside it.
"""

import json
import re
from functools import lru_cache

from serializers.exact import STRING, Exact, parse

ENCODER = "json/1"

_UNSPACED = re.compile(rf'(?:{STRING}|[^" \t\r\n]++)++')
_ESCAPE = re.compile(r"\\(?:\\|/|u[dD][89abAB]..\\u[dD][c-fC-F]..|u....)")

# Listed here because `str.isprintable` changes with Python's version.
_STAYS_ESCAPED = re.compile(
    r'[\x00-\x1f"\\\ud800-\udfff'  # JSON or UTF-8 requires it
    r"<>"  # a tool may escape these so that its data cannot pass for markup
    r"\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"  # the rest cannot be seen
    r"\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3164\ue000-\uf8ff\ufe00-\ufe0d\ufeff\uffa0"
    r"\ufff0-\uffff\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U0010ffff]"
)


def encode(text: str, data: Exact) -> str | None:
    """`text`, whose parsed form is `data`, made compact. None if that would change the data."""
    compact = "".join(_UNSPACED.findall(text))
    if "\\u" in compact or "\\/" in compact:
        compact = _ESCAPE.sub(_unescape, compact)
    return compact if compact == text or parse(compact) == data else None


def hides_characters(text: str) -> bool:
    """Whether the JSON escapes a character by choice, and `encode` would respect that choice."""
    characters = (_character(escape) for escape in set(_ESCAPE.findall(text)))
    return any(c >= " " and c not in '"\\' and _STAYS_ESCAPED.match(c) for c in characters)


def _unescape(escape: re.Match[str]) -> str:
    character = _character(escape[0])
    return escape[0] if _STAYS_ESCAPED.match(character) else character


@lru_cache(maxsize=8192)
def _character(escape: str) -> str:
    character: str = json.loads(f'"{escape}"')
    return character
