"""Finds the task of a request that works on supplied text, wherever that task is stated."""

import re
from collections.abc import Sequence

from routing_rules.classifier.instructions import (
    sets_other_work,
    standing_task,
)
from routing_rules.classifier.lexicon import find_signs
from routing_rules.classifier.sentences import Sentence, read_sentence, sentences_in
from routing_rules.classifier.setting import Setting, name_words
from routing_rules.classifier.stated import stated_task
from routing_rules.vocabulary import TaskClass

_END_CHARACTERS = 1200
_SHORT_LINE = 240
_SENTENCES = 4
_TURNS_A_TASK_LASTS = 6
_MAX_TURNS_READ = 8
_MAX_SCHEMA_CHARACTERS = 6000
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
    readings = 0
    for age, text in enumerate(previous, 1):
        earlier = _opening(text)
        is_standing = any(each.has("standing") for each in earlier)
        kind = None
        if (is_standing or is_text) and readings < _MAX_TURNS_READ:
            kind, readings = stated_task(text), readings + 1
        if kind and is_standing:
            return None if any("aside" in each.opening for each in opening) else kind
        if any("aside" in each.opening for each in earlier):
            return None
        if kind:
            return kind
        # A task that was set once lasts only while text follows text.
        is_text = is_text and age < _TURNS_A_TASK_LASTS and (is_next or not _asks_something(text))
    return None
