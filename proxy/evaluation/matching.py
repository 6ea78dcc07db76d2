"""Whether an answer says the same as another, or as the expected text."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any

from proxy.evaluation.answers import Answer

_LONGEST_LABEL_WORDS = 8
_LONGEST_LABEL = 80
_FENCE = re.compile(r"\A```[\w-]*\n(.*)\n```\Z", re.DOTALL)
_DECORATION = " \"'`*_“”‘’.,;:!。"
_NUMBER = re.compile(r"(?<![\w.-])-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?![\w-])")
_STATED = re.compile(r"(?:\banswer(?: is:?|:)|<answer>)([^\n<]+)", re.IGNORECASE)
_OPTION = re.compile(r"\(?(\w)(?:[.):]|$)")
_NEGATION = re.compile(
    r"(?:\b(?:not|no|non|never|neither|nor|than|wrong|incorrect)|n['’]t)(?: an?| the)?[^\w.,;!]*$"
)
_NEGATION_REACH = 24


def is_label(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and len(text.split()) <= _LONGEST_LABEL_WORDS


def is_prose(text: str) -> bool:
    """Whether there are many right ways to word it, so that a mismatch shows nothing."""
    return not is_label(text) and _structure(text) is None


def agree(one: Answer, other: Answer) -> bool:
    """Whether both are complete and make the same tool calls, or else give the same text."""
    if not (one.is_complete and other.is_complete):
        return False
    if not (one.calls or other.calls):
        return bool(_meaning(one.text) == _meaning(other.text))
    ours, theirs = ([(c.name, _meaning(c.input)) for c in each.calls] for each in (one, other))
    return len(ours) == len(theirs) and all(ours.count(c) == theirs.count(c) for c in ours)


def matches(answer: Answer, expected: str) -> bool:
    """Whether a complete answer gives what is expected, alone or within an explanation."""
    if not answer.is_complete:
        return False
    wanted, text = _meaning(expected), answer.text
    if any(wanted in (_plain(call.name), _meaning(call.input)) for call in answer.calls):
        return True
    if _meaning(text) == wanted:
        return True
    if (found := _structure(text)) is not None:
        values = list(found.values()) if isinstance(found, dict) else found
        return len(values) == 1 and _meaning(str(values[0])) == wanted
    if isinstance(wanted, dict | list):
        opening, closing = "{}" if isinstance(wanted, dict) else "[]"
        return bool(_structure(text[text.find(opening) : text.rfind(closing) + 1]) == wanted)
    stated = [] if _STATED.search(expected) else _STATED.findall(text)
    return _gives(stated[-1] if stated else text, wanted, is_stated=bool(stated))


def _gives(text: str, wanted: str | Decimal, is_stated: bool) -> bool:
    lines = text.strip().splitlines() or [""]
    if wanted in (_meaning(lines[0]), _meaning(lines[-1])):
        return True
    plain = _plain(text)
    if isinstance(wanted, Decimal):
        # Working comes before its result, and passes through many numbers.
        numbers = list(_NUMBER.finditer(plain))
        result = numbers[:1] if is_stated else numbers[-1:]
        return any(_meaning(found[0]) == wanted and not _is_negated(found) for found in result)
    if len(wanted) <= 1:
        option = _OPTION.match(_plain(lines[0]))
        return option is not None and option[1] == wanted
    # "Very positive" is another label, and no explanation of "positive".
    if re.fullmatch(r"[\w ]+", plain) and len(plain.split()) <= len(wanted.split()) + 1:
        return False
    mentions = re.finditer(rf"(?<![\w-]){re.escape(wanted)}(?![\w-])", plain)
    return not all(map(_is_negated, mentions))


def _is_negated(found: re.Match[str]) -> bool:
    start = found.start()
    return bool(_NEGATION.search(found.string, max(0, start - _NEGATION_REACH), start))


def _meaning(text: str) -> Any:
    """A JSON structure, a number, or else the text without its case and decoration."""
    if (structure := _structure(text)) is not None:
        return structure
    plain = _plain(_unfenced(text))
    is_number = _NUMBER.fullmatch(plain) and not re.match(r"0\d", plain)
    return Decimal(plain.replace(",", "")) if is_number else plain


def _structure(text: str) -> dict[str, Any] | list[Any] | None:
    try:
        value = json.loads(_unfenced(text))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _unfenced(text: str) -> str:
    return _FENCE.sub(r"\1", text.strip())


def _plain(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    # The point of ".5" is no decoration.
    return re.sub(r"\A\.(?=\d)", "0.", words).strip(_DECORATION) or words
