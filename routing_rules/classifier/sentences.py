"""Parses the sentences of an instruction into the signs of data/instructions.toml."""

import re
from dataclasses import dataclass
from functools import lru_cache

from routing_rules.classifier.lexicon import MARKS, find_signs, is_dense, split_words

_MAX_SENTENCE_CHARACTERS = 360
_NEGATION_REACH = 6

_SENTENCE = re.compile(r"(?:[^.?!:\n。？！：]|[.?!:](?=[^\s\"“'«]))+[.?!:。？！：]*")
_CHOICES = re.compile(
    r"\w ?[/|] ?\w+ ?[/|] ?\w|(?:, ?[^\s,]+(?: [^\s,]+)?){2}|\b[01] ?(?:-|to) ?\d"
)
_CLAUSE_MARK = re.compile(r"[,(—–]|;(?![Dd][Rr])| - ")
_LANGUAGE = "(?:ar|cs|da|de|el|en|es|fi|fr|he|hi|it|ja|jp|ko|nl|pl|pt|ru|sv|th|tr|uk|vi|zh)"
_ARROW = "(?:<?[-=]{0,2}>|[→↔⇒])"
_SHAPES = {
    "arrow": re.compile(rf"^\w+ ?{_ARROW} ?\w"),
    "language": re.compile(rf"(?i)\b{_LANGUAGE}(?: ?{_ARROW} ?|-|2| to ){_LANGUAGE}\b"),
    "letters": re.compile(r"\bA\W{1,5}B\W{1,5}C\b|\bA ?[-–] ?[D-J]\b"),
    "capitals": re.compile(r"\b[A-Z][A-Z\d_]+(?:, | or | ?[/|] ?)[A-Z][A-Z\d_]+\b"),
    "scale": re.compile(r"\b[01](?: \(\w+\))? ?(?:-|–|to|and) ?(?:[1-7]|100?)\b"),
    "template": re.compile(r'\{ ?"|" ?\| ?"'),
}
"""Signs that lie in punctuation or capitals, which the word lists do not see."""


@dataclass(frozen=True, slots=True)
class Sentence:
    words: tuple[str, ...]
    signs: frozenset[str]
    opening: frozenset[str]
    """Signs that begin one of its clauses, after any lead-in, as a command's verb does."""
    size: int
    introduces: bool
    """It ends in a colon."""

    @property
    def points(self) -> bool:
        """Whether it points at a text, as "the above" and "this email" do."""
        return "at_text" in self.signs or self.signs >= {"pointer", "text"}

    @property
    def names_a_source(self) -> bool:
        """Whether it names a text by a word that cannot mean the answer, as "list" can."""
        return self.has("text") and (
            any(map(is_dense, self.words))
            or any(
                "text" in own and own.isdisjoint(("layout", "fetch"))
                for own in map(_signs_of, self.words)
            )
        )

    def has(self, *signs: str) -> bool:
        return not self.signs.isdisjoint(signs)


def sentences_in(text: str) -> list[str]:
    return [each for each in _SENTENCE.findall(text) if any(map(str.isalpha, each))]


def read_sentences(text: str) -> list[Sentence]:
    return [read_sentence(each) for each in sentences_in(text)]


def read_sentence(text: str) -> Sentence:
    return _read(text.strip()[:_MAX_SENTENCE_CHARACTERS])


@lru_cache(maxsize=1024)  # Templates repeat, and earlier turns are read again with each new one.
def _read(text: str) -> Sentence:
    words = split_words(_CLAUSE_MARK.sub(" , ", text))
    found = find_signs(words, "instructions")
    signs = set(found)
    for sign in signs & {"solve", "exam", "converse", "answer", "request"}:
        if 0 < found[sign] - found.get("negation", found[sign]) <= _NEGATION_REACH:
            signs.remove(sign)
            signs.add("hands_off" if sign in ("solve", "exam") else "only")
    signs.update(sign for sign, shape in _SHAPES.items() if shape.search(text))
    if "or" in signs or _CHOICES.search(text):
        signs.add("choices")
    if text.endswith(("?", "？")):
        signs.add("asks")
    plain = [word for word in words if word not in MARKS]
    dense = sum(map(is_dense, plain))
    # Japanese and Korean put the verb last.
    opening = signs if 2 * dense > len(plain) else signs & _opening_signs(words)
    if "label" in opening and "or" in signs and not signs & {"joiner", "further"}:
        # In "tag it as explain, prove or recall" the verbs are the labels.
        signs, opening = signs - {"solve"}, opening - {"solve"}
    size = len(plain) - dense * 2 // 3
    introduces = text.endswith((":", "："))
    return Sentence(tuple(plain), frozenset(signs), frozenset(opening), size, introduces)


def _opening_signs(words: list[str]) -> set[str]:
    signs: set[str] = set()
    at_start = True
    for position, word in enumerate(words):
        own = _signs_of(word)
        if at_start and word not in MARKS:
            here = find_signs(words[position : position + 5], "instructions")
            signs.update(sign for sign, start in here.items() if start == 0)
            at_start = "lead_in" in own or word.isdecimal()
        at_start = at_start or word in MARKS or "joiner" in own
    return signs


@lru_cache(maxsize=4096)
def _signs_of(word: str) -> frozenset[str]:
    return frozenset(find_signs([word], "instructions"))
