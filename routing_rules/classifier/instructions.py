"""Tells whether an instruction asks for work on supplied text, and for nothing harder."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from routing_rules.classifier.lexicon import MARKS, find_signs, is_dense, split_words
from routing_rules.vocabulary import TaskClass

_MAX_SENTENCE_CHARACTERS = 360
_MAX_SYSTEM_SENTENCES = 60
_SYSTEM_OPENING = 8
_FEW_WORDS = 7
_NEGATION_REACH = 6

# The dearer classes come first, so that "translate and summarise" is served as a translation.
_KINDS: tuple[TaskClass, ...] = ("translate", "extract", "label", "summarize", "format")

_SENTENCE = re.compile(r"(?:[^.?!:\n。？！：]|[.?!:](?=[^\s\"“'«]))+[.?!:。？！：]*")
_CHOICES = re.compile(
    r"\w ?[/|] ?\w+ ?[/|] ?\w|(?:, ?[^\s,]+(?: [^\s,]+)?){2}|\b[01] ?(?:-|to) ?\d"
)
_CLAUSE_MARK = re.compile(r"[,;(—–]| - ")


@dataclass(frozen=True, slots=True)
class Sentence:
    signs: frozenset[str]
    opening: frozenset[str]
    """Signs that begin one of its clauses, after any lead-in, as a command's verb does."""
    size: int
    introduces: bool
    """It ends in a colon."""

    def has(self, *signs: str) -> bool:
        return not self.signs.isdisjoint(signs)


def sentences_in(text: str) -> list[str]:
    return [each for each in _SENTENCE.findall(text) if any(map(str.isalpha, each))]


def read_sentence(text: str) -> Sentence:
    return _read(text.strip()[:_MAX_SENTENCE_CHARACTERS])


@lru_cache(maxsize=1024)  # Templates repeat, and earlier turns are read again with each new one.
def _read(text: str) -> Sentence:
    words = split_words(_CLAUSE_MARK.sub(" , ", text))
    found = find_signs(words, "instructions")
    signs = set(found)
    for sign in signs & {"solve", "converse", "answer", "request"}:
        if 0 < found[sign] - found.get("negation", found[sign]) <= _NEGATION_REACH:
            signs.remove(sign)
            signs.add("only" if sign != "solve" else "hands_off")
    if "or" in signs or _CHOICES.search(text):
        signs.add("choices")
    if text.endswith(("?", "？")):
        signs.add("asks")
    plain = [word for word in words if word not in MARKS]
    dense = sum(map(is_dense, plain))
    # Japanese and Korean put the verb last.
    opening = signs if 2 * dense > len(plain) else signs & _opening_signs(words)
    size = len(plain) - dense * 2 // 3
    return Sentence(frozenset(signs), frozenset(opening), size, text.endswith((":", "：")))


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


def asks_for_more(sentences: Iterable[Sentence]) -> bool:
    """Whether any of them asks to solve, answer or advise."""
    return any("solve" in each.opening or each.has("exam") for each in sentences)


def task_in_message(sentence: Sentence, around: frozenset[str], has_data: bool) -> TaskClass | None:
    """The task that one sentence of a message sets. `around` has its neighbours' signs too."""
    if sentence.has("solve", "exam"):
        return None
    pointed = sentence.has("at_text", "standing") or sentence.signs >= {"pointer", "text"}
    for kind in _KINDS:
        is_named = kind in sentence.opening or (
            sentence.has(kind, f"{kind}_noun")
            and (pointed or (has_data and sentence.size <= _FEW_WORDS))
        )
        if is_named and _has_an_object(kind, sentence, pointed, has_data):
            return kind
    if not (has_data or sentence.has("standing")) or sentence.has("answer", "judgement"):
        return None
    is_terse = sentence.size <= _FEW_WORDS
    about_it = pointed or "hands_off" in around
    if about_it or is_terse or (sentence.introduces and sentence.has("text", "pointer")):
        return _implied(sentence, around, about_it or sentence.has("text"))
    if sentence.has("text") and sentence.opening & {"decide", "fetch", "recast"}:
        return _implied(sentence, around, about_text=True)
    return None


def _has_an_object(kind: TaskClass, sentence: Sentence, pointed: bool, has_data: bool) -> bool:
    """Whether the verb is used of a text, unlike "classify the singularity" or "summarise WWI"."""
    if kind == "label":
        fits = sentence.has("text", "kind", "at_text") or sentence.size <= 2
        fits = fits or (sentence.has("choices") and not sentence.has("judgement"))
        return fits and (has_data or pointed)
    if pointed:
        return True
    if kind == "summarize":
        return has_data and (sentence.has("text", "pointer") or not sentence.has("of_a_topic"))
    if kind == "translate" and sentence.has("pointer") and sentence.has("language"):
        return True
    return has_data


def _implied(sentence: Sentence, around: frozenset[str], about_text: bool) -> TaskClass | None:
    """The task of a sentence that describes the result, and names no task."""
    has, opening = sentence.has, sentence.opening
    commands = bool(opening & {"fetch", "recast", "decide", "question"})
    is_fragment = sentence.size <= _FEW_WORDS and not has("question", "reply")
    listed = "choices" in around
    if has("language") and not has("reply", "choices", "kind"):
        is_wanted = about_text and (commands or has("recast", "fetch"))
        if has("into_language") and (is_wanted or is_fragment or "recast" in opening):
            return "translate"
        if is_fragment and (sentence.introduces or has("only", "recast")):
            return "translate"
    of_a_kind = has("kind") and (about_text or is_fragment or has("choices", "pointer"))
    if of_a_kind and (commands or listed or sentence.introduces or has("asks")):
        return "label"
    wants_fields = has("field") and (commands or has("only") or is_fragment) and not has("decide")
    if wants_fields and (about_text or (is_fragment and has("only", "layout")) or has("mentioned")):
        return "extract"
    if about_text and has("short") and not has("choices"):
        return "summarize"
    if has("layout") and ("recast" in opening or (about_text and commands)) and not has("reply"):
        return "format"
    if about_text and "fetch" in opening and has("from_text", "mentioned"):
        return "extract"
    if about_text and listed and (has("decide") or "hands_off" in around):
        return "label"
    return None


@lru_cache(maxsize=128)
def standing_task(system: str) -> TaskClass | None:
    """The one job that a system prompt gives, if it is work on the text that the user sends."""
    texts = sentences_in(system)
    if len(texts) > _MAX_SYSTEM_SENTENCES:
        texts = [*texts[: _MAX_SYSTEM_SENTENCES - 5], *texts[-5:]]
    sentences = [read_sentence(text) for text in texts]
    around = frozenset().union(*(each.signs for each in sentences))
    if asks_for_more(sentences):
        return None
    for find in (_named_job, _implied_job):
        for position, sentence in enumerate(sentences):
            is_prominent = position < _SYSTEM_OPENING or sentence.has("job", "standing")
            if is_prominent and (kind := find(sentence, around)):
                return None if _has_other_duties(sentences, position, around) else kind
    return None


def sets_other_work(system: str) -> bool:
    return asks_for_more(map(read_sentence, sentences_in(system)[:_MAX_SYSTEM_SENTENCES]))


def _named_job(sentence: Sentence, around: frozenset[str]) -> TaskClass | None:
    if sentence.has("optional", "own_words"):
        return None
    for kind in _KINDS:
        if kind in sentence.opening or sentence.has(f"{kind}_role"):
            # Most system prompts say how to lay out or sum up the model's own answers.
            is_style = kind in ("format", "summarize") and "converse" in around
            if not is_style or sentence.has("text", "standing"):
                return kind
        elif sentence.has(kind, f"{kind}_noun") and sentence.has("text", "standing", "job", "only"):
            return kind
    return None


def _implied_job(sentence: Sentence, around: frozenset[str]) -> TaskClass | None:
    if sentence.has("optional", "own_words", "answer", "judgement") or "converse" in around:
        return None
    if sentence.has("persona") and not sentence.has("standing", "job"):
        return None
    gets_text = bool(around & {"text", "standing", "hands_off"})
    is_plain = sentence.has("kind", "field") and bool(around & {"only", "choices"})
    if sentence.has("short", "layout", "language") and not sentence.has("kind", "field"):
        # "Reply in one sentence" and "write in French" are about the model's own answers.
        gets_text = sentence.has("text", "standing", "at_text") or "hands_off" in around
        if not (gets_text or "recast" in sentence.opening):
            return None
    return _implied(sentence, around, gets_text or is_plain)


def _has_other_duties(sentences: Sequence[Sentence], position: int, around: frozenset[str]) -> bool:
    job = sentences[position]
    if job.has("solve") or sum(job.has(kind, f"{kind}_noun") for kind in _KINDS) > 2:
        return True
    if any(each.has("solve", "able") for each in sentences[:position]):
        return True
    if "hands_off" in around:
        return False
    told_to_talk = any("converse" in each.opening for each in sentences)
    said_to_talk = any(each.has("converse") for each in sentences[: position + 1])
    return told_to_talk or (said_to_talk and "only" not in around)
