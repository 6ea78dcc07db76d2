"""Turns a parsed prompt into the model's inputs. A change here needs a new weights version."""

import math
import re
from itertools import pairwise
from zlib import crc32

from routing_rules.classifier.reading import ParsedPrompt

_STEM_LENGTH = 6
_TYPICAL_LOG_SIZE = 2.5

_SHAPES = {
    "trace": re.compile(r"Traceback|\n\s{1,8}at \S|(?:Error|Exception|ERROR|error|panic):|FAIL"),
    "fence": re.compile("```"),
    "code": re.compile(r"`|\(\)|[a-z][A-Z_][a-z]"),
    "list": re.compile(r"\n ?(?:[-*•]|\d[.)]) "),
    "link": re.compile("https?://"),
    "file": re.compile(r"\w\.(?:[jt]sx?|py|go|rs|java|rb|c|sh|json|ya?ml|toml|css|html)\b"),
    "document": re.compile(r"\.md\b"),
    "quote": re.compile('["“「]'),
    "paragraphs": re.compile(r"\n\r?\n"),
    "ticket": re.compile(r"#\d"),
    "question": re.compile("[?？]"),
    "ends in a question": re.compile(r"[?？]\Z"),
}


def extract(reading: ParsedPrompt) -> list[tuple[float, set[int]]]:
    """Groups of hashed features, each with the value that its features share."""
    return [
        _scaled(2.6, _wording(reading)),
        _scaled(1.6, _affixes(reading)),
        _scaled(1.3, _cues(reading)),
        _scaled(1.0, _phrasing(reading)),
        (0.24, _hashed(_shapes(reading))),
        (0.5 * (math.log1p(reading.size) - _TYPICAL_LOG_SIZE), _hashed({"size:"})),
    ]


def vocabulary(reading: ParsedPrompt) -> set[int]:
    """The features that stand for single words, leaving out names and numbers."""
    return _hashed(
        {word[:_STEM_LENGTH] for word in reading.words if word.isalpha() or not word.isascii()}
    )


def _wording(reading: ParsedPrompt) -> set[str]:
    stems = [word[:_STEM_LENGTH] for word in reading.words]
    return {*stems, *map(" ".join, pairwise(stems))}


def _affixes(reading: ParsedPrompt) -> set[str]:
    words = set(reading.words)
    return {f"{word[:4]}*" for word in words} | {f"*{word[-3:]}" for word in words if len(word) > 4}


def _cues(reading: ParsedPrompt) -> set[str]:
    cues = {f"has:{cue}" for cue in reading.cues}
    cues.update(f"opens:{cue}" for clause in reading.clauses for cue in clause.opening)
    cues.update(f"first:{cue}" for clause in reading.clauses[:1] for cue in clause.opening)
    return cues


def _phrasing(reading: ParsedPrompt) -> set[str]:
    mood = "asks" if "?" in reading.words else "tells"
    return {f"{mood}:{cue}" for cue in reading.cues} | {
        f"starts:{' '.join(clause.words[:n])}" for clause in reading.clauses for n in (1, 2)
    }


def _shapes(reading: ParsedPrompt) -> set[str]:
    shapes = {f"shape:{name}" for name, shape in _SHAPES.items() if shape.search(reading.text)}
    shapes.update(f"longer:{n}" for n in (3, 6, 12, 24, 48, 96) if reading.size > n)
    shapes.update(f"first word:{clause.words[0]}" for clause in reading.clauses[:1])
    return shapes


def _scaled(weight: float, names: set[str]) -> tuple[float, set[int]]:
    """Hashes a group, scaled to weigh about the same in a long prompt as in a short one."""
    return weight / math.sqrt(len(names) + 4), _hashed(names)


def _hashed(names: set[str]) -> set[int]:
    return set(map(crc32, map(str.encode, names)))
