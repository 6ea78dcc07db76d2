"""A small linear model that tells which task an instruction describes, if it names none."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations, pairwise
from pathlib import Path
from typing import Literal

import msgspec

from routing_rules.classifier.sentences import Sentence
from routing_rules.classifier.weights import UNIT
from routing_rules.vocabulary import TaskClass

Place = Literal["system", "message"]
CLASSES: tuple[TaskClass, ...] = (
    "extract",
    "format",
    "label",
    "question",
    "summarize",
    "translate",
)
SHIPPED = Path(__file__).parent / "data" / "instruction_weights.json"

_MAX_WORDS = 60
_STEM_LENGTH = 6
_UNTELLING = frozenset({"lead_in", "joiner", "reaction", "ignored", "further", "next", "or"})


def features(sentences: Sequence[Sentence], place: Place) -> dict[str, float]:
    signs = sorted({sign for each in sentences for sign in each.signs} - _UNTELLING)
    opening = {sign for each in sentences for sign in each.opening} - _UNTELLING
    words = {word[:_STEM_LENGTH] for each in sentences for word in each.words[:_MAX_WORDS]}
    pairs = {
        f"pair {first[:_STEM_LENGTH]} {second[:_STEM_LENGTH]}"
        for each in sentences
        for first, second in pairwise(("^", *each.words[:_MAX_WORDS]))
    }
    groups = (
        (2.2, {f"has {sign}" for sign in signs} | {f"opens {sign}" for sign in opening}),
        (1.2, {f"{place} has {sign}" for sign in signs}),
        (1.8, {f"{first} with {second}" for first, second in combinations(signs, 2)}),
        (2.0, {f"word {word}" for word in words}),
        (1.6, pairs),
    )
    scaled = {
        name: weight / math.sqrt(len(names) + 3) for weight, names in groups for name in names
    }
    return {**scaled, place: 1.0}


def described_task(sentences: Sequence[Sentence], place: Place) -> tuple[TaskClass, float]:
    """The likeliest task on supplied text, and the probability that it is any such task."""
    rows = _rows()
    scores = [0.0] * len(CLASSES)
    for name, value in features(sentences, place).items():
        for column, weight in enumerate(rows.get(name, ())):
            scores[column] += value * weight
    odds = {name: math.exp(score / UNIT) for name, score in zip(CLASSES, scores, strict=True)}
    other = odds.pop("question")
    return max(odds, key=odds.__getitem__), 1 - other / (other + sum(odds.values()))


@cache
def _rows() -> dict[str, tuple[int, ...]]:
    return msgspec.json.decode(SHIPPED.read_bytes(), type=dict[str, tuple[int, ...]])
