"""The trained model: a linear softmax over hashed features, and its file format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from routing_rules.classifier.features import extract, vocabulary
from routing_rules.classifier.reading import ParsedPrompt
from routing_rules.vocabulary import TaskClass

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
    return weights


@cache
def shipped_weights() -> Weights:
    return load_weights(SHIPPED)
