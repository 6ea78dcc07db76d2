"""The choice between a payload as it came, compact JSON and TOON."""

from dataclasses import dataclass
from typing import Literal

from serializers import compact, toon
from serializers.exact import Exact, parse
from serializers.tokens import count_tokens

MAX_CHARACTERS = 2_000_000

_ENCODERS = {compact.ENCODER: compact.encode, toon.ENCODER: toon.encode}
_WHITESPACE = " \t\r\n"
_GLANCE = 64


@dataclass(frozen=True, slots=True)
class Policy:
    format: Literal["auto", "json", "toon"] = "auto"
    """`json` rules TOON out. `toon` waives the two thresholds below."""
    toon_min_rows: int = 5
    toon_min_saving: float = 0.05
    """The share of compact JSON's tokens that TOON must save, with its legend counted."""


@dataclass(frozen=True, slots=True)
class Encoding:
    encoder: str
    """A name and version, such as `json/1`, with which `reencode` repeats `text`."""
    format: Literal["json", "toon"]
    text: str
    tokens_before: int
    tokens_after: int


def looks_like_json(text: str) -> bool:
    """A glance at both ends. It is true of everything that `choose` accepts."""
    first = text[:_GLANCE].lstrip(_WHITESPACE)[:1]
    last = text[-_GLANCE:].rstrip(_WHITESPACE)[-1:]
    return len(text) >= 2 and first in ("", "{", "[") and last in ("", "}", "]")


def choose(text: str, policy: Policy) -> Encoding | None:
    """The best verified encoding that the policy allows, or None to leave the text as it is."""
    data = _parsed(text) if len(text) <= MAX_CHARACTERS else None
    as_json = None if data is None else compact.encode(text, data)
    if as_json is None:
        return None
    as_toon = toon.encode(text, data) if _toon_allowed(data, policy) else None
    if as_toon is None and as_json == text:
        return None

    before = count_tokens(text)
    json_tokens = before if as_json == text else count_tokens(as_json)
    if as_toon is not None:
        toon_tokens = count_tokens(as_toon)
        wins = toon_tokens < json_tokens and toon_tokens <= json_tokens * (
            1 - policy.toon_min_saving
        )
        if toon_tokens < before and (wins or policy.format == "toon"):
            return Encoding(toon.ENCODER, "toon", as_toon, before, toon_tokens)
    if json_tokens < before:
        return Encoding(compact.ENCODER, "json", as_json, before, json_tokens)
    return None


def reencode(text: str, encoder: str) -> str | None:
    """That encoder's output, the same for ever. None for an unknown encoder or unusable text."""
    encode = _ENCODERS.get(encoder)
    if encode is None:
        return None
    data = _parsed(text)
    return None if data is None else encode(text, data)


def _parsed(text: str) -> Exact:
    try:
        return parse(text) if looks_like_json(text) else None
    except ValueError:
        return None


def _toon_allowed(data: Exact, policy: Policy) -> bool:
    if policy.format == "auto":
        return toon.has_table(data, policy.toon_min_rows)
    return policy.format == "toon"
