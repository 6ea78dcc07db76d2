"""The trained model: a linear softmax over hashed features, and its file format."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal
from zlib import crc32

import msgspec

from routing_rules.classifier.reading import ParsedPrompt
from routing_rules.vocabulary import TaskClass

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
Label = TaskClass | Literal["continue"]
"""`continue` is a reply with no task of its own."""

FORMAT = "tokenthrift-classifier"
VERSION = 1
UNIT = 1000
"""Weights are stored as whole thousandths."""
SHIPPED = Path(__file__).parent / "data" / "weights.json"

_KNOWN_SHARE = 0.4
_MAX_BYTES = 64 * 2**20
_RETRAIN = "train one with `python -m routing_rules.classifier.train`"


def extract(reading: ParsedPrompt) -> list[tuple[float, set[int]]]:
    """Groups of hashed features, each with one value. A change here needs a new `VERSION`."""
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


class WeightsError(ValueError):
    """A weights file cannot be used. The message names the file and the cause."""


@dataclass(frozen=True, slots=True)
class Weights:
    labels: tuple[Label, ...]
    bias: tuple[int, ...]
    rows: Mapping[int, tuple[int, ...]] = field(repr=False)

    def predict(self, reading: ParsedPrompt) -> dict[Label, float]:
        scores = [float(bias) for bias in self.bias]
        for value, features in extract(reading):
            known = filter(None, map(self.rows.get, features))
            for column, total in enumerate(map(sum, zip(*known, strict=True))):
                scores[column] += value * total
        highest = max(scores)
        odds = [math.exp((score - highest) / UNIT) for score in scores]
        whole = sum(odds)
        return {label: part / whole for label, part in zip(self.labels, odds, strict=True)}

    def knows(self, reading: ParsedPrompt) -> bool:
        """Whether it was trained on enough of the prompt's words to have an opinion."""
        words = vocabulary(reading)
        return sum(word in self.rows for word in words) >= _KNOWN_SHARE * len(words)

    def to_json(self) -> bytes:
        head = {"format": FORMAT, "version": VERSION, "labels": self.labels, "bias": self.bias}
        return msgspec.json.encode({**head, "rows": self.rows}) + b"\n"


class _Header(msgspec.Struct):
    format: str
    version: int


def load_weights(path: Path) -> Weights:
    """Read a model written by the training script. Raises `WeightsError`."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise WeightsError(f"{path}: cannot read the classifier: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise WeightsError(f"{path}: a classifier file may hold at most {_MAX_BYTES >> 20} MiB")
    try:
        return _decode(content)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise WeightsError(f"{path}: not a usable classifier ({error}); {_RETRAIN}") from None


def _decode(content: bytes) -> Weights:
    header = msgspec.json.decode(content, type=_Header)
    if header.format != FORMAT:
        raise ValueError(f"its format is not {FORMAT}")
    if header.version != VERSION:
        raise ValueError(f"it has version {header.version}, and this release reads {VERSION}")
    weights = msgspec.json.decode(content, type=Weights)
    width = len(set(weights.labels))
    rows = [weights.bias, *weights.rows.values()]
    if width < 2 or {len(weights.labels), *map(len, rows)} != {width}:
        raise ValueError("it needs two or more distinct labels, and a number for each in every row")
    if max(map(max, rows)) > UNIT**3 or min(map(min, rows)) < -(UNIT**3):
        raise ValueError("a weight is out of range")
    # Most rows recur, and keeping each only once saves half of their memory.
    distinct = {row: row for row in rows}
    compact = {key: distinct[row] for key, row in weights.rows.items()}
    return Weights(weights.labels, weights.bias, compact)


@cache
def shipped_weights() -> Weights:
    return load_weights(SHIPPED)
