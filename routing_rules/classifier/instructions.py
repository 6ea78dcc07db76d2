"""Tells whether an instruction asks for work on supplied text, and for nothing harder."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from routing_rules.classifier.instruction_model import Place, described_task
from routing_rules.classifier.sentences import Sentence, read_sentence, sentences_in
from routing_rules.vocabulary import TaskClass

_MAX_SYSTEM_SENTENCES = 60
_SYSTEM_OPENING = 8
_SHORT_SYSTEM = 5
_FEW_WORDS = 7
_CONFIDENCE = 0.55
_CONFIDENCE_IN_A_PART = 0.85
"""A long text has many sentences, and so many chances to mislead."""

# The dearer classes come first, so that "translate and summarise" is served as a translation.
_KINDS: tuple[TaskClass, ...] = ("translate", "extract", "label", "summarize", "format")
_GETS_TEXT = frozenset({"standing", "at_text", "hands_off", "kind", "capitals", "arrow"})


def asks_for_more(sentences: Iterable[Sentence]) -> bool:
    """Whether any of them asks to solve, answer or advise."""
    return any("solve" in each.opening or each.has("exam") for each in sentences)


def named_task(sentence: Sentence, has_data: bool) -> TaskClass | None:
    """The task that a sentence of a message commands by name."""
    if sentence.has("solve", "exam"):
        return None
    pointed = sentence.points or sentence.has("standing")
    for kind in _KINDS:
        is_heading = sentence.has(f"{kind}_noun") and sentence.size <= _FEW_WORDS and has_data
        is_named = kind in sentence.opening or is_heading
        if is_named and _has_an_object(kind, sentence, pointed, has_data):
            return kind
    return None


def implied_task(sentences: Sequence[Sentence], place: Place, is_whole: bool) -> TaskClass | None:
    """The task of sentences that describe the result. `is_whole` if they are all that is said."""
    if asks_for_more(sentences):
        return None
    kind, chance = described_task(sentences, place)
    signs = {sign for each in sentences for sign in each.signs}
    # "Use a table" and "You are a vet. List the doses" are about the model's own answer.
    if not (signs & _GETS_TEXT or any(each.names_a_source for each in sentences)):
        if "persona" in signs:
            return None
        is_whole = is_whole and not (place == "system" and kind in ("summarize", "format"))
    return kind if chance >= (_CONFIDENCE if is_whole else _CONFIDENCE_IN_A_PART) else None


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


@lru_cache(maxsize=128)
def standing_task(system: str) -> TaskClass | None:
    """The one job that a system prompt gives, if it is work on the text that the user sends."""
    texts = sentences_in(system)
    if len(texts) > _MAX_SYSTEM_SENTENCES:
        texts = [*texts[: _MAX_SYSTEM_SENTENCES - 5], *texts[-5:]]
    sentences = [read_sentence(text) for text in texts]
    around = frozenset().union(*(each.signs for each in sentences))
    if not sentences or asks_for_more(sentences):
        return None
    prominent = [
        (position, each)
        for position, each in enumerate(sentences)
        if (position < _SYSTEM_OPENING or each.has("job")) and not each.has("optional", "own_words")
    ]
    for position, sentence in prominent:
        if kind := _named_job(sentence, around):
            return None if _has_other_duties(sentences, position, around) else kind
    if "converse" in around and "hands_off" not in around:
        return None
    opening = sentences[:_SHORT_SYSTEM]
    is_one_job = not any(each.has("optional", "able", "own_words") for each in opening)
    if is_one_job and (kind := implied_task(opening, "system", is_whole=opening == sentences)):
        return kind
    for position, sentence in prominent:
        is_about_text = sentence.names_a_source or sentence.has("standing")
        if is_about_text and (kind := implied_task([sentence], "system", False)):
            return None if _has_other_duties(sentences, position, around) else kind
    return None


def sets_other_work(system: str) -> bool:
    return asks_for_more(map(read_sentence, sentences_in(system)[:_MAX_SYSTEM_SENTENCES]))


def _named_job(sentence: Sentence, around: frozenset[str]) -> TaskClass | None:
    for kind in _KINDS:
        if kind in sentence.opening or sentence.has(f"{kind}_role"):
            # Most system prompts say how to lay out or sum up the model's own answers.
            is_style = kind in ("format", "summarize") and "converse" in around
            if not is_style or sentence.has("text", "standing"):
                return kind
        elif sentence.has(kind, f"{kind}_noun") and sentence.has("text", "standing", "job", "only"):
            return kind
    return None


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
