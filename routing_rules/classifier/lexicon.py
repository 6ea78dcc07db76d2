"""Splits text of any script into words, and finds the phrases of a word list in them."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

# Thai, kana, Han and Hangul: words are unspaced or take endings, so each character stands alone.
_DENSE = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are not word characters to `re`.
_WORD = re.compile(
    r"[a-z0-9_]+(?:[./\\:@]+[a-z0-9_]+)+"  # A path, address or dotted name.
    rf"|[{_INDIC}]+|[^\W{_DENSE}]+|[{_DENSE}]"
    r"|[?,]|[.!;:\n。、।؟]"
)
_IGNORED = re.compile("[\u0300-\u036f'’\ufeff\u200b]")
_PUNCTUATION = {**dict.fromkeys(".!;:\n。।", "."), "、": ",", "؟": "?"}

MARKS = frozenset(".,?")
_KEY_LENGTH = 4

Phrase = tuple[str, int, frozenset[str]]
"""Its text, its length in words, and its cues."""


def split_words(text: str) -> list[str]:
    """Lower-case words without accents or apostrophes, and the `MARKS` between them."""
    # One character can expand into 18, so the length is bounded again.
    expanded = unicodedata.normalize("NFKD", text)[: 4 * len(text)]
    plain = _IGNORED.sub("", expanded.casefold())
    return [
        _PUNCTUATION.get(word, word) for word in _WORD.findall(unicodedata.normalize("NFC", plain))
    ]


def is_dense(word: str) -> bool:
    """Whether the word is one character of a script that is split by character."""
    return len(word) == 1 and word >= "\u0e00"


def find_cues(words: list[str]) -> Iterator[tuple[int, int, frozenset[str]]]:
    """The start, end and cues of each phrase. One that lies inside a longer one does not count."""
    index = _index("lexicon")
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


def find_signs(words: list[str], lists: str) -> dict[str, int]:
    """Where each list of data/`lists`.toml first matches. Phrases may overlap.

    Nothing counts that starts inside a phrase of the list `ignored`. Weights know nothing of
    these lists, so they can change without making anyone's trained model stale.
    """
    index = _index(lists)
    text = " ".join(words) + " "
    signs: dict[str, int] = {}
    offset = ignored_until = 0
    for start, word in enumerate(words):
        for phrase, length, names in index.get(word[:_KEY_LENGTH], ()):
            if start >= ignored_until and text.startswith(phrase, offset):
                if "ignored" in names:
                    ignored_until = start + length
                for name in names:
                    signs.setdefault(name, start)
        offset += len(word) + 1
    return signs


@cache
def word_lists(name: str) -> dict[str, list[str]]:
    """The lists of data/`name`.toml, whose entries are separated by commas and line ends."""
    source = files(__package__).joinpath(f"data/{name}.toml").read_text(encoding="utf-8")
    return {
        cue: [entry.strip() for entry in re.split("[,\n]", entries) if entry.strip()]
        for cue, entries in tomllib.loads(source).items()
    }


@cache
def _index(name: str) -> dict[str, list[Phrase]]:
    cues_by_phrase: defaultdict[str, set[str]] = defaultdict(set)
    for cue, entries in word_lists(name).items():
        for entry in entries:
            if words := split_words(entry):
                cues_by_phrase[" ".join(words) + ("" if entry.endswith("*") else " ")].add(cue)
    index: defaultdict[str, list[Phrase]] = defaultdict(list)
    for phrase in sorted(cues_by_phrase, key=len, reverse=True):
        words = phrase.split()
        index[words[0][:_KEY_LENGTH]].append(
            (phrase, len(words), frozenset(cues_by_phrase[phrase]))
        )
    return dict(index)
