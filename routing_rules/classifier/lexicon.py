"""Finds the phrases of data/lexicon.toml in a list of words."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from routing_rules.classifier.words import split_words

_KEY_LENGTH = 4

Phrase = tuple[str, int, frozenset[str]]
"""Its text, its length in words, and its cues."""


def find_cues(words: list[str]) -> Iterator[tuple[int, int, frozenset[str]]]:
    """The start, end and cues of each phrase. One that lies inside a longer one does not count."""
    index = _index()
    text = " ".join(words) + " "
    offset = covered = 0
    for start, word in enumerate(words):
        for phrase, length, cues in index.get(word[:_KEY_LENGTH], ()):
            if text.startswith(phrase, offset):
                if start + length > covered:
                    covered = start + length
                    yield start, covered, cues
                break
        offset += len(word) + 1


@cache
def _index() -> dict[str, list[Phrase]]:
    source = files(__package__).joinpath("data/lexicon.toml").read_text(encoding="utf-8")
    cues_by_phrase: defaultdict[str, set[str]] = defaultdict(set)
    for cue, entries in tomllib.loads(source).items():
        for entry in entries.replace("\n", ",").split(","):
            if words := split_words(entry):
                cues_by_phrase[" ".join(words) + ("" if entry.endswith("*") else " ")].add(cue)
    index: defaultdict[str, list[Phrase]] = defaultdict(list)
    for phrase in sorted(cues_by_phrase, key=len, reverse=True):
        words = phrase.split()
        index[words[0][:_KEY_LENGTH]].append(
            (phrase, len(words), frozenset(cues_by_phrase[phrase]))
        )
    return dict(index)
