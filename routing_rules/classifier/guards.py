"""What must hold for a coding prompt whatever the weights and the thresholds say."""

import re
from typing import NamedTuple

from routing_rules.classifier.lexicon import find_signs, is_dense
from routing_rules.classifier.reading import ParsedPrompt
from routing_rules.vocabulary import TaskClass

_SHORT_QUESTION = 18
_WORK = frozenset({"build", "fix", "refactor", "edit", "remove", "restyle", "git", "run"})
_CHORES = _WORK | {"housekeeping", "delegate"}
_EASY_WORK = _CHORES | {
    "summarize",
    "digest",
    "locate",
    "verify",
    "cosmetic",
    "label",
    "repository",
    "command",
    "docs",
}
_LAST_WORDS_OF_A_WHY = ("why", "y", "cause", "how", "where")
# A path, a file name, an identifier, a flag, a ticket or a link.
_NAMES_SOMETHING = re.compile(
    r"`|\w\(\)|\b[a-z]{2,}[A-Z][a-z]|[A-Za-z]_[A-Za-z]|[a-z]/(?:\s|\Z)|(?<!\w)[.@/][a-zA-Z]{2}"
    r"|[a-z]{2}/[a-z]{2}|\w\.[a-z]{1,5}\b|#\d|\s--[a-z]"
)
# "What is dependency injection?" names no thing of the workspace's, as "the" or "my" would.
_DEFINITION = re.compile(
    r"what(?:s| is| are) (?!(?:the|my|your|in|on|under|left|next|\w+(?:ed|ing))\b)"
)
_SUM = re.compile(r"\d ?(?:[+*×^%]|x \d|/ \d)")


class Guard(NamedTuple):
    task_class: TaskClass | None
    """None if the class is left open, as long as it is not an easy one."""
    reason: str
    is_doubt: bool = False
    """Nothing speaks against an easy class, so a model that is sure of one overrules this."""


def guard_for(reading: ParsedPrompt) -> Guard | None:
    signs = find_signs(reading.words, "guards")
    asks = _is_question(reading, signs)
    if _turns_on_stakes(reading, signs):
        return Guard("high_stakes", "a question on which health, law or money may turn")
    if asks and _seeks_a_cause(reading, signs):
        return Guard("debug", "a question about a fault whose cause is unknown")
    if _can_destroy(reading, signs):
        return Guard(None, "work that can destroy something is not for Haiku")
    if asks and _is_about_a_fault(reading, signs):
        return Guard(None, "a question about a fault or a cause is not a lookup")
    if "opinion" in signs or (_starts(reading, "changes_code", signs) and "prose" not in signs):
        return Guard(None, "an opinion or a change to code is not for Haiku")
    if (asks or _starts(reading, "teach", signs)) and not _is_about_the_workspace(reading, signs):
        return Guard(None, "a question that the workspace may not answer is not for Haiku")
    if asks and "judgement" in signs:
        return Guard(None, "a question that calls for judgement is not a lookup")
    if not (reading.cues & _EASY_WORK or _is_about_the_workspace(reading, signs)):
        return Guard(None, "nothing shows it to be a lookup or a chore", is_doubt=True)
    return None


def has_high_stakes(reading: ParsedPrompt) -> bool:
    """For a prompt that is already known to be a question."""
    return bool(find_signs(reading.words, "guards").keys() & {"stakes", "stakes_topic"})


def _is_question(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if reading.words and reading.words[-1] in _LAST_WORDS_OF_A_WHY:
        return True
    if _opens_with(reading, _CHORES) and not is_dense(reading.words[0]):
        return False
    if "?" in reading.words or "why" in reading.cues or "cause" in signs:
        return True
    return _starts(reading, "question", signs) or _starts(reading, "why", signs)


def _opens_with(reading: ParsedPrompt, cues: frozenset[str]) -> bool:
    return any(clause.opening & cues for clause in reading.clauses[:1])


def _starts(reading: ParsedPrompt, sign: str, signs: dict[str, int]) -> bool:
    """Whether the sign begins a clause. In a script without spaces, it may be anywhere."""
    return sign in signs and any(
        is_dense(clause.words[-1]) or find_signs(clause.words[:4], "guards").get(sign) == 0
        for clause in reading.clauses[:4]
    )


def _turns_on_stakes(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if "verdict" in signs and ("code" not in signs or "stakes" in signs):
        return not _opens_with(reading, _WORK)
    if not signs.keys() & {"stakes", "stakes_topic"}:
        return False
    seeks_advice = "advice" in signs
    if _opens_with(reading, _CHORES) and not (seeks_advice and "?" in reading.words):
        return False
    if "judgement" in signs and _is_question(reading, signs) and "where" not in signs:
        return True
    in_code = "code" in signs or bool(_NAMES_SOMETHING.search(reading.text))
    if "stakes" in signs:
        return seeks_advice or not (in_code or "where" in signs or "fault" in reading.cues)
    asks = _is_question(reading, signs) and not signs.keys() & {"workspace", "where", "trouble"}
    return not in_code and (seeks_advice or (asks and "why" not in reading.cues))


def _seeks_a_cause(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if reading.size > _SHORT_QUESTION:
        return False
    troubled = "trouble" in signs or "elusive" in reading.cues
    if "why" in reading.cues or "why" in signs:
        return troubled or "intent" not in signs
    if "cause" in signs:
        return True
    return troubled and "handling" not in signs and "status" not in signs


def _is_about_a_fault(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if "cause" in signs:
        return True
    if "why" in reading.cues and "intent" not in signs:
        return True
    troubled = "trouble" in signs or bool(reading.cues & {"fault", "elusive"})
    return troubled and "handling" not in signs


def _can_destroy(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if not signs.keys() & {"destroy", "remove", "precious"}:
        return False
    only_reads = all(
        find_signs(clause.words[:4], "guards").get("reading") == 0 or is_dense(clause.words[-1])
        for clause in reading.clauses
    )
    if only_reads and "reading" in signs and not is_dense(reading.words[-1]):
        return False
    if "destroy" in signs:
        return True
    if "precious" in signs:
        return "remove" in signs or not ("prose" in signs or (only_reads and "reading" in signs))
    return "prose" not in signs and "cosmetic" not in reading.cues


def _is_about_the_workspace(reading: ParsedPrompt, signs: dict[str, int]) -> bool:
    if "ours" in signs:
        return "general" not in signs or "workspace" in signs
    if "general" in signs or _SUM.search(reading.text):
        return False
    if _NAMES_SOMETHING.search(reading.text) or signs.keys() & {"pointer", "placed"}:
        return True
    if _DEFINITION.match(" ".join(reading.words[:4])):
        return False
    # "What is a branch?" is about branches, and "what is the branch?" about this one.
    return "workspace" in signs and "indefinite" not in signs
