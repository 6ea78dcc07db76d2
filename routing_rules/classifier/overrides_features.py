"""Turns a person's words into the features that the override weights score."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import pairwise

Words = tuple[str, ...]
"""A sentence's words and marks. A model's name is one word, such as `@opus`."""

_IGNORED = re.compile("[\u0300-\u036f'’¿¡]")
_SENTENCE = re.compile(r"(?:[^.!?;\n。]|\.(?=\w))+[.!?]?")
# Scripts without spaces are read a character at a time.
_WORD = re.compile(r"@\w+|[^\W\u3040-\ud7af]+|\w|[,:?!.()=…+]|(?<= )-(?= )")
_CLAUSE_ENDS = frozenset([*",:()-.!", "and", "but", "so", "because"])
_LONGEST_SPAN = 24
_NEAR = 6
_WINDOWS = ((1, 0), (2, 0), (3, 0), (0, 1), (0, 2), (0, 3), (1, 1), (2, 1), (1, 2))
_SIZES = {"@haiku": "@small", "@sonnet": "@small", "@opus": "@big", "@strongest": "@big"}


def sentences_of(text: str) -> list[Words]:
    named = _name().sub(lambda name: f" @{name.lastgroup} ", _plain(text).replace("@", " "))
    found = (tuple(_WORD.findall(part.rstrip(".!"))) for part in _SENTENCE.findall(named))
    return [words for words in found if words]


def names_in(sentences: list[Words]) -> list[tuple[int, int]]:
    """The sentence and the place of each model's name."""
    return [
        (number, place)
        for number, words in enumerate(sentences)
        for place, word in enumerate(words)
        if word in _SIZES
    ]


def name_features(sentences: list[Words], number: int, place: int) -> set[str]:
    """The clause around one name, and only the cues beyond it. Which model it names is hidden."""
    words = tuple("%" if word in _SIZES else word for word in sentences[number])
    start, end = next((start, end) for start, end in _clauses(words) if place < end)
    before, after = words[start:place], words[place + 1 : end]
    opening, closing = " ".join(words[:start][-1:]), " ".join(words[end : end + 1])
    found = set(_pieces(before[-3:] + after[:2]))
    for left, right in ((before, after), (_as_cues(before), _as_cues(after))):
        found.add(" ".join((opening, "|", *left, "@", *right, "|", closing)))
        left, right = ("^", *left), (*right, "$")
        found.update(f"<{gram}" for gram in _grams(left[-_NEAR:], 2))
        found.update(f">{gram}" for gram in _grams(right[:_NEAR], 2))
        found.update(
            " ".join((*left[max(0, len(left) - back) :], "@", *right[:ahead]))
            for back, ahead in _WINDOWS
        )
        found.add(f"closing {' '.join(left[:2])} {closing}")
    found.update((f"opening {opening}", f"closing {closing}"))
    found.update(f"before {cue}" for cue in _cues_in(before))
    found.update(f"after {cue}" for cue in _cues_in(after))
    found.update(f"earlier {cue}" for cue in _cues_in(words[:start]))
    found.update(f"later {cue}" for cue in _cues_in(words[end:]))
    found.update(f"next {cue}" for cue in _as_cues(words[end + 1 : end + 5])[:1])
    for nearby in sentences[max(0, number - 1) : number + 2]:
        found.update(_cues_in(nearby))
    return found


def spans_of(sentences: list[Words]) -> list[Words]:
    """Each sentence and clause, since a few words of doubt may lead a long request."""
    spans = []
    for words in sentences:
        # A short clause such as "no" or "hard" says too little without its sentence.
        spans += [words, *(words[start:end] for start, end in _clauses(words) if end - start > 1)]
    return list(dict.fromkeys(span[:_LONGEST_SPAN] for span in spans))


def span_features(span: Words) -> set[str]:
    words = tuple(_SIZES.get(word, word) for word in span)
    cues = _as_cues(words)
    return {
        *_grams(("^", *words, "$"), 2),
        *_grams(("^", *cues, "$"), 3),
        *[f"{one} & {other}" for at, one in enumerate(cues) for other in cues[at + 1 : at + 5]],
        *_pieces(words),
    }


@cache
def wording() -> dict[str, dict[str, str]]:
    return tomllib.loads(files(__package__).joinpath("data/overrides.toml").read_text("utf-8"))


def _clauses(words: Words) -> Iterator[tuple[int, int]]:
    ends = [-1, *(at for at, word in enumerate(words) if word in _CLAUSE_ENDS), len(words)]
    return ((last + 1, end) for last, end in pairwise(ends))


def _grams(words: Words, longest: int) -> list[str]:
    grams = list(words)
    for size in range(2, longest + 1):
        grams += map(" ".join, zip(*[words[start:] for start in range(size)], strict=False))
    return grams


def _pieces(words: Words) -> list[str]:
    """Parts of words, which survive a typo or another ending."""
    return [f"~{piece}" for word in words if len(word) > 4 for piece in (word[:4], word[-4:])]


def _as_cues(words: Words) -> Words:
    """The words, with each known phrase replaced by the name of its list."""
    found, at, phrases = [], 0, _cues()
    while at < len(words):
        size, word = 1, words[at]
        for phrase, cue in phrases.get(word, ()):
            if words[at : at + len(phrase)] == phrase:
                size, word = len(phrase), cue
                break
        found.append(word)
        at += size
    return tuple(found)


def _cues_in(words: Words) -> set[str]:
    return {word for word in _as_cues(words) if word.isupper()}


@cache
def _cues() -> dict[str, list[tuple[Words, str]]]:
    """By first word, and then longest first."""
    phrases = {
        tuple(_WORD.findall(_plain(phrase))): cue.upper()
        for cue, listed in wording()["cues"].items()
        for phrase in listed.split(",")
    }
    found: dict[str, list[tuple[Words, str]]] = {}
    for phrase in sorted(phrases, key=len, reverse=True):
        found.setdefault(phrase[0], []).append((phrase, phrases[phrase]))
    return found


def _plain(text: str) -> str:
    expanded = unicodedata.normalize("NFKD", text.replace("…", "\0"))[: 4 * len(text)]
    plain = unicodedata.normalize("NFC", _IGNORED.sub("", expanded.casefold()))
    return plain.replace("\0", "…").replace("—", " - ").replace("、", ",")


@cache
def _name() -> re.Pattern[str]:
    lists = wording()["names"].items()
    names = "|".join(f"(?P<{name}>{'|'.join(lines.splitlines())})" for name, lines in lists)
    version = r"s?(?:[ -]?[3-9](?:[.-]\d)?\b)?(?: model| tier|-level|-class)?"
    name = rf"(?:the (?=\w+ (?:model|tier)))?(?:claude[ -])?(?:{names}){version}"
    return re.compile(rf"(?<![a-zа-я0-9_./=+-]){name}(?![a-zа-я0-9_/=+]|[.-]\w)")
