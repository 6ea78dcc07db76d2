"""Finds the task of a request that works on supplied text, wherever that task is stated."""

import re
from collections.abc import Iterator, Sequence

from routing_rules.classifier.elements import top_elements
from routing_rules.classifier.instructions import (
    Sentence,
    asks_for_more,
    read_sentence,
    sentences_in,
    sets_other_work,
    standing_task,
    task_in_message,
)
from routing_rules.classifier.lexicon import find_signs, word_lists
from routing_rules.classifier.setting import Setting, name_words
from routing_rules.vocabulary import TaskClass

_END_CHARACTERS = 1200
_FIRST_LINES, _LAST_LINES, _SENTENCES = 3, 3, 4
_MIN_DATA_CHARACTERS = 4
_SHORT_LINE = 240
_MAX_SCHEMA_CHARACTERS = 6000

_DATA = "\n§§§§§§\n"
"""Stands for text that is marked as data, so that nothing in it can pass for an instruction."""
_FENCED = re.compile(r'(```|""").*?\1', re.DOTALL)
_QUOTED = re.compile(r"[\"“«「][^\"“”«»「」\n]{25,}[\"”»」]|(?<!\w)'[^\n]{25,}'(?!\w)")
_SHORT_QUOTE = re.compile(r"(?<!\w)[\"“«「'‘][^\n]{2,25}[\"”»」'’]")
_TAG = re.compile(r"</?[A-Za-z][\w-]{0,40}>")
_OPTION = re.compile(r"\s*\(?[A-Ja-e][.)\u3000]\s*\S")
_SCHEMA_NAME = re.compile(r'"([\w -]{1,60})"\s*:\s*\{|"(?:title|name)"\s*:\s*"([\w -]{1,60})"')


def supplied_work(
    prompt: str, previous: Sequence[str], setting: Setting
) -> tuple[TaskClass, str] | None:
    """The class and the reason, if the request plainly asks for work on a text that it gives."""
    if previous and _asks_about_the_answer(prompt):
        return None
    if kind := standing_task(setting.system_ends):
        return kind, "the system prompt sets a task on the text that is sent"
    if kind := stated_task(prompt):
        return kind, "the message sets a task on the text that comes with it"
    if kind := _task_of_schema(prompt, setting):
        return kind, "the answer's schema shows a task on the text that is sent"
    if kind := _earlier_task(prompt, previous):
        return kind, "an earlier message set a task on the text that is sent"
    return None


def stated_task(message: str) -> TaskClass | None:
    """The task in a message's first or last lines."""
    lines = _lines(message)
    size = sum(map(len, lines))
    for line, texts, is_edge in _passages(lines):
        elsewhere = size - len(line) >= _MIN_DATA_CHARACTERS
        if kind := _task_in_passage(line, texts, elsewhere, is_edge):
            return None if _adds_a_request(lines, line) else kind
    return None


def _lines(message: str) -> list[str]:
    outside, position = [], 0
    for element in top_elements(message):
        if element.name.lower() not in word_lists("envelopes")["instruction"]:
            outside += [message[position : element.start], _DATA]
            position = element.end
    text = "".join([*outside, message[position:]])
    if len(text) > 2 * _END_CHARACTERS:
        text = f"{text[:_END_CHARACTERS]}{_DATA}{text[-_END_CHARACTERS:]}"
    text = _TAG.sub("\n", _FENCED.sub(_DATA, text))
    return [line for line in map(str.strip, text.splitlines()) if line.strip("-=#*_ ")]


def _passages(lines: list[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Each line that may hold the task, its sentences, and whether it begins or ends the text."""
    first, last = range(len(lines))[:_FIRST_LINES], range(len(lines))[-_LAST_LINES:]
    for number in dict.fromkeys([*first[:1], *last[-1:], *first, *last]):
        line = lines[number]
        if _OPTION.match(line):
            continue
        texts = sentences_in(_QUOTED.sub(" this text ", line))
        is_edge = number in (0, len(lines) - 1)
        if number in first or len(texts) <= _SENTENCES:
            yield line, texts[:_SENTENCES], is_edge
        if number == len(lines) - 1 and len(texts) > _SENTENCES:
            yield line, texts[-2:], False


def _task_in_passage(
    line: str, texts: list[str], data_elsewhere: bool, is_edge: bool
) -> TaskClass | None:
    sentences = [read_sentence(text) for text in texts]
    around = frozenset().union(*(each.signs for each in sentences))
    is_quoted = bool(_QUOTED.search(line) or _SHORT_QUOTE.search(line))
    for position, sentence in enumerate(sentences):
        rest = sentences[position + 1 :]
        data_follows = bool(rest) and (
            any(each.introduces for each in sentences[position:-1]) or sentence.has("pointer")
        )
        has_data = data_elsewhere or is_quoted or data_follows
        # Away from the ends, a sentence is more likely to be part of a problem than a command.
        is_apart = is_edge and (position == 0 or len(line) <= _SHORT_LINE)
        if not (is_apart or sentence.has("text", "at_text") or sentence.opening & _NAMED):
            continue
        if kind := task_in_message(sentence, around, has_data):
            is_data = sentence.introduces or not (data_elsewhere or is_quoted)
            further = [each for each in rest if not is_data or "further" in each.opening]
            return None if asks_for_more([*sentences[:position], *further]) else kind
    return None


_NAMED = frozenset({"label", "extract", "translate", "summarize"})


def _adds_a_request(lines: list[str], task_line: str) -> bool:
    """Whether the other end of the message goes on, as in "Then tell me whether to sign"."""
    for line in {*lines[1:2], lines[-1]} - {task_line}:
        for sentence in map(read_sentence, sentences_in(line)[:1]):
            if "further" in sentence.opening and (sentence.has("solve") or sentence.has("advice")):
                return True
    return False


def _opening(message: str) -> list[Sentence]:
    return [read_sentence(text) for text in sentences_in(message[:_SHORT_LINE])[:_SENTENCES]]


def _asks_about_the_answer(prompt: str) -> bool:
    return len(prompt) <= _SHORT_LINE and any(each.has("look_back") for each in _opening(prompt))


def _asks_something(prompt: str) -> bool:
    end = prompt[-_END_CHARACTERS:]
    return (
        "?" in end
        or "？" in end
        or any(each.opening & {"question", "request", "solve"} for each in _opening(prompt))
    )


def _task_of_schema(prompt: str, setting: Setting) -> TaskClass | None:
    schema = setting.answer_schema[:_MAX_SCHEMA_CHARACTERS]
    if not schema or sets_other_work(setting.system_ends):
        return None
    names = [key or title for key, title in _SCHEMA_NAME.findall(schema)]
    # A lone tool is the forced one, and its name often says what it is for.
    names += setting.tools if len(setting.tools) == 1 else ()
    signs = find_signs([word for name in names for word in (*name_words(name), ",")], "schemas")
    if "answer" in signs:
        return None
    for kind in ("translate", "extract", "label"):
        if kind in signs:
            return kind
    if _asks_something(prompt):
        return None
    if "summarize" in signs:
        return "summarize"
    if "field" in signs:
        return "extract"
    return "label" if '"enum"' in schema else None


def _earlier_task(prompt: str, previous: Sequence[str]) -> TaskClass | None:
    opening = _opening(prompt)
    if not opening or not previous:
        return None
    is_next = "next" in opening[0].opening and (opening[0].introduces or "\n" in prompt)
    is_text = is_next or not (_asks_something(prompt) or opening[0].has("reaction"))
    for text in previous:
        earlier = _opening(text)
        if any(each.has("standing") for each in earlier) and (kind := stated_task(text)):
            return None if any("aside" in each.opening for each in opening) else kind
        if any("aside" in each.opening for each in earlier):
            return None
        if is_text and (kind := stated_task(text)):
            return kind
        # A task that was set once lasts only while text follows text.
        is_text = is_text and (is_next or not _asks_something(text))
    return None
