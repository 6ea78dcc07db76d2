"""Turns a reading into the model's inputs. A change here needs a new weights version."""

import re
from itertools import pairwise
from zlib import crc32

from routing_rules.classifier.reading import Reading

_STEM_LENGTH = 6
_WORDS_WEIGHT = 2.0
_CUE_WEIGHT = 0.6
_SHAPE_WEIGHT = 0.4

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


def extract(reading: Reading) -> list[tuple[float, set[int]]]:
    """Groups of hashed features, each with the value that its features share."""
    stems = [word[:_STEM_LENGTH] for word in reading.words]
    wording = {*stems, *map(" ".join, pairwise(stems))}
    openings = frozenset().union(*(clause.opening for clause in reading.clauses))
    cues = {*(f"has:{cue}" for cue in reading.cues), *(f"opens:{cue}" for cue in openings)}
    shapes = {f"shape:{name}" for name, shape in _SHAPES.items() if shape.search(reading.text)}
    shapes.update(f"longer:{n}" for n in (3, 6, 12, 24, 48, 96) if reading.size > n)
    if reading.clauses:
        first = reading.clauses[0]
        cues.update(f"first:{cue}" for cue in first.opening)
        shapes.add(f"first word:{first.words[0]}")
    return [
        (_WORDS_WEIGHT / (len(wording) + 4) ** 0.5, _hashed(wording)),
        (_CUE_WEIGHT, _hashed(cues)),
        (_SHAPE_WEIGHT, _hashed(shapes)),
    ]


def _hashed(names: set[str]) -> set[int]:
    return set(map(crc32, map(str.encode, names)))
