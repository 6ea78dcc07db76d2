"""Finds a task on supplied text in the first or last lines of a message."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from routing_rules.classifier.elements import top_elements
from routing_rules.classifier.instruction_model import described_task
from routing_rules.classifier.instructions import asks_for_more, implied_task, named_task
from routing_rules.classifier.lexicon import word_lists
from routing_rules.classifier.sentences import Sentence, read_sentence, sentences_in
from routing_rules.vocabulary import TaskClass

_END_CHARACTERS = 1200
_FIRST_LINES, _LAST_LINES, _SENTENCES = 3, 3, 4
_MIN_DATA_CHARACTERS = 4
_SHORT_LINE = 240
_AGREEMENT = 0.5
_ASKING = frozenset({"decide", "fetch", "recast", "request", "question", "from_text"})

_DATA = "\n§§§§§§\n"
"""Stands for text that is marked as data, so that nothing in it can pass for an instruction."""
_FENCED = re.compile(r'(```|""").*?\1', re.DOTALL)
_QUOTED = re.compile(r"[\"“«「][^\"“”«»「」\n]{25,}[\"”»」]|(?<!\w)'[^\n]{25,}'(?!\w)")
_SHORT_QUOTE = re.compile(r"(?<!\w)[\"“«「'‘][^\n]{2,25}[\"”»」'’]")
_TAG = re.compile(r"</?[A-Za-z][\w-]{0,40}>")
_OPTION = re.compile(r"\s*\(?[A-Ja-e][.)\u3000]\s*\S")
_CODE = re.compile(r"[=;{]$|==|\w\(.*\)[:;]?$|^(?:def|return|import|assert|//|\\\\)|^\[/?\w+\]$")


class _Passage(NamedTuple):
    """Sentences that may be an instruction."""

    line: str
    sentences: list[Sentence]
    has_data: bool
    stands_apart: bool
    """It is set off from the data, and is not a sentence or two of a longer paragraph."""
    is_edge: bool


def stated_task(message: str) -> TaskClass | None:
    lines = _lines(message)
    passages = list(_passages(lines))
    if passages and _is_an_order_to_solve(passages[0]):
        # The order is itself the text only if another line says not to carry it out.
        passages = list(filter(_forbids_solving, passages))
    for find in (_named, _implied):
        for passage in passages:
            if kind := find(passage):
                return None if _adds_a_request(lines, passage.line) else kind
    return None


def _ends(text: str, size: int) -> str:
    return text if len(text) <= 2 * size else f"{text[:size]}{_DATA}{text[-size:]}"


def _lines(message: str) -> list[str]:
    # Cut twice: first to bound the search for tags, then to leave the lines that are read.
    message = _ends(message, 3 * _END_CHARACTERS)
    outside, position = [], 0
    for element in top_elements(message):
        if element.name.lower() not in word_lists("envelopes")["instruction"]:
            outside += [message[position : element.start], _DATA]
            position = element.end
    text = _ends("".join([*outside, message[position:]]), _END_CHARACTERS)
    text = _TAG.sub("\n", _FENCED.sub(_DATA, text))
    return [line for line in map(str.strip, text.splitlines()) if line.strip("-=#*_ ")]


def _passages(lines: list[str]) -> Iterator[_Passage]:
    size = sum(map(len, lines))
    first, last = range(len(lines))[:_FIRST_LINES], range(len(lines))[-_LAST_LINES:]
    # Where lettered options end the message, what comes just before them is an exam's question.
    ends_in_options = len(lines) > 2 and all(map(_OPTION.match, lines[-3:-1]))
    for number in dict.fromkeys([*first[:1], *last[-1:], *first, *last]):
        line = lines[number]
        is_edge = number in (0, len(lines) - 1)
        if _OPTION.match(line) or (_CODE.search(line[-_SHORT_LINE:]) and not is_edge):
            continue
        is_stem = (
            ends_in_options and 0 <= number < len(lines) - 1 and _OPTION.match(lines[number + 1])
        )
        elsewhere = size - len(line) >= _MIN_DATA_CHARACTERS and not is_stem
        yield from _passages_in(line, elsewhere, is_edge)


def _passages_in(line: str, data_elsewhere: bool, is_edge: bool) -> Iterator[_Passage]:
    unquoted = _QUOTED.sub(" § ", line)
    texts = sentences_in(unquoted)
    head = [read_sentence(text) for text in texts[:_SENTENCES]]
    is_short = len(unquoted) <= _SHORT_LINE and len(texts) <= _SENTENCES
    has_data = data_elsewhere or unquoted != line
    if is_short and has_data:
        yield _Passage(line, head, True, True, is_edge)
        if not is_edge or asks_for_more(each for each in head if "further" in each.opening):
            return
    is_a_brief = any(each.has("hands_off", "label_noun", "job") for each in head)
    # The data may follow on the same line, after a colon or after "this review."
    for count, sentence in enumerate(head[: len(texts) - 1], 1):
        goes_on = asks_for_more(each for each in head[count:] if "further" in each.opening)
        if (sentence.introduces or sentence.points) and not goes_on:
            is_set_off = sentence.introduces and sentence.size > 1 and (count <= 2 or is_a_brief)
            yield _Passage(line, head[:count], True, is_set_off, is_edge)
    if is_short and not has_data:
        yield _Passage(line, head, bool(_SHORT_QUOTE.search(line)), False, is_edge)
        if len(head) > 1 and head[-1].points and "further" not in head[-1].opening:
            yield _Passage(line, head[-1:], True, False, is_edge)
    elif is_edge and not is_short:
        yield _Passage(line, head, has_data, False, is_edge)
        yield _Passage(line, [read_sentence(text) for text in texts[-1:]], True, False, is_edge)


def _is_an_order_to_solve(first: _Passage) -> bool:
    return first.stands_apart and any(
        "solve" in each.opening and each.signs >= {"pointer", "text"} for each in first.sentences
    )


def _forbids_solving(passage: _Passage) -> bool:
    sentences = passage.sentences
    return any(each.has("hands_off") for each in sentences) and any(e.points for e in sentences)


def _named(passage: _Passage) -> TaskClass | None:
    if asks_for_more(passage.sentences) or any(each.has("problem") for each in passage.sentences):
        return None
    is_prominent = passage.is_edge and passage.stands_apart
    for position, sentence in enumerate(passage.sentences):
        may_command = is_prominent or position == 0 or sentence.has("text", "at_text")
        kind = named_task(sentence, passage.has_data) if may_command else None
        # Within a longer text the verb may be part of a story, so the model must agree.
        if kind and (is_prominent or described_task([sentence], "message")[1] >= _AGREEMENT):
            return kind
    return None


def _implied(passage: _Passage) -> TaskClass | None:
    sentences = passage.sentences
    signs = frozenset().union(*(each.signs for each in sentences))
    if "standing" in signs and signs & {"label", "extract", "translate", "summarize", "kind"}:
        return implied_task(sentences, "system", is_whole=False)
    if not passage.has_data or "problem" in signs:
        return None
    if passage.stands_apart and (passage.is_edge or signs & {"text", "at_text", "hands_off"}):
        return implied_task(sentences, "message", passage.is_edge and "programming" not in signs)
    if len(sentences) <= 2 and passage.is_edge and any(map(_asks_of_a_text, sentences)):
        return implied_task(sentences, "message", is_whole=False)
    return None


def _asks_of_a_text(sentence: Sentence) -> bool:
    """Whether it asks for something, unlike the many sentences of a story that mention a text."""
    return sentence.points and (sentence.has("asks") or not sentence.opening.isdisjoint(_ASKING))


def _adds_a_request(lines: list[str], task_line: str) -> bool:
    """Whether the other end of the message goes on, as in "Then tell me whether to sign"."""
    for line in {*lines[1:2], lines[-1]} - {task_line}:
        for sentence in map(read_sentence, sentences_in(line)[:1]):
            if "further" in sentence.opening and (sentence.has("solve") or sentence.has("advice")):
                return True
    return False
