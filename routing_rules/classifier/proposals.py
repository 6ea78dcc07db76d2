"""Finds the work that an assistant's message ends by proposing."""

import re
from functools import cache

from routing_rules.classifier.heuristics import is_bare_reply
from routing_rules.classifier.lexicon import find_cues, find_signs, split_words, word_lists
from routing_rules.classifier.reading import read

_READ_CHARACTERS = 1500
_LAST_SENTENCES = 3
_VERBS = frozenset(
    {"git", "run", "housekeeping", "restyle", "build", "edit", "remove", "refactor", "fix"}
    | {"design", "investigate"}
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！])|\n+")
_LIST_ITEM = re.compile(r"^[ \t]{0,8}(?:[-*•]|\(?\w[.)]|Option \w:) +(.+)", re.MULTILINE)
_GERUND = re.compile(r"(^|\band |\bthen )([a-z]{2,20})ing\b")


def proposed_work(assistant_text: str) -> str:
    """The proposal as a request, such as "redesign the schema", or "" if there is none."""
    text = assistant_text[-_READ_CHARACTERS:].replace("**", "").replace("’", "'").strip()
    sentences = [each.strip() for each in _SENTENCE_END.split(text) if each.strip()]
    items = _LIST_ITEM.findall(text)
    ends_in_a_list = bool(items) and text.endswith(items[-1].strip())
    reach = _LAST_SENTENCES + (2 * len(items) if ends_in_a_list else 0)
    for position in reversed(range(len(sentences))[-reach:]):
        work = _offered(sentences[position])
        if work is None and position == len(sentences) - 1 and _is_a_bare_offer(sentences[-1]):
            work = _as_command(sentences[-1])
        if work is None:
            continue
        if not _leans_on_the_rest(work):
            return _with_its_subject(work, sentences[max(position - 1, 0) : position])
        # "Shall I go ahead?" proposes whatever came before it.
        before = sentences[max(position - _LAST_SENTENCES, 0) : position]
        offers = [each for each in map(_offered, before) if each]
        return ". ".join(map(_as_command, items or offers or before)) or work
    return ""


def _is_a_bare_offer(sentence: str) -> bool:
    """As in "Push it now?"."""
    clauses = read(sentence).clauses
    return sentence.endswith("?") and any(each.opening & _VERBS for each in clauses[:1])


def _with_its_subject(work: str, before: list[str]) -> str:
    """Adds the fault that "look into it" is about. A chore is easy whatever came before it."""
    is_search = "search" in find_signs(split_words(work), "proposals")
    return " ".join([f"find the cause: {work}.", *before]) if is_search else work


def _offered(sentence: str) -> str | None:
    """What follows the words of an offer, or None if the sentence makes none."""
    signs = find_signs(split_words(sentence), "proposals")
    if offer := _offer().search(sentence):
        return None if "no_work" in signs else _as_command(sentence[offer.end() :])
    if "asks_leave" in signs:
        return ""
    return sentence.rstrip("?？") if "offer_at_the_end" in signs else None


@cache
def _offer() -> re.Pattern[str]:
    phrases = sorted(word_lists("proposals")["offer"], key=len, reverse=True)
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, phrases))})(?![\w'])", re.IGNORECASE)


def _leans_on_the_rest(work: str) -> bool:
    reading = read(work)
    return is_bare_reply(reading) or set(reading.loose_words) <= set(
        word_lists("proposals")["vague"]
    )


def _as_command(work: str) -> str:
    work = work.strip(" ,:.?!¿")
    if work.startswith(("a ", "an ")):
        return f"add {work}"  # "Would you like a retry limit?"
    return _GERUND.sub(lambda verb: verb[1] + _plain_verb(verb[2]), work)


def _plain_verb(stem: str) -> str:
    for verb in (stem, f"{stem}e", stem[:-1]):
        if any(find_cues([verb])):
            return verb
    return f"{stem}ing"
