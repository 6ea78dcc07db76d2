"""The rules: prompts whose class is plain from their words, so that no model is needed."""

from routing_rules.classifier.reading import Clause, Reading
from routing_rules.vocabulary import TaskClass

_SHORT = 20
_MEDIUM = 45
_MAX_REPLY_CHARACTERS = 160

_EFFORT = frozenset(
    {"design", "design_topic", "weigh", "investigate", "elusive", "failed_again", "deep"}
    | {"fault", "why", "review", "advice", "quality", "large"}
)


def is_bare_reply(reading: Reading) -> bool:
    """An approval or a choice, such as "yes, go on" or "option 2", and nothing else."""
    return reading.length <= _MAX_REPLY_CHARACTERS and all(
        word.isdecimal() or (len(word) == 1 and word.isascii()) for word in reading.loose_words
    )


def is_complaint(reading: Reading) -> bool:
    """The person says that the last attempt did not work."""
    return any(
        "failed_again" in clause.cues and "condition" not in clause.cues
        for clause in reading.clauses
    )


def plain_class(reading: Reading) -> TaskClass | None:
    """The class of the hardest thing that is plainly asked for, if there is one."""
    if not reading.clauses or reading.size > _MEDIUM:
        return None
    asked = [_request(clause) for clause in reading.clauses]
    if "architecture" in asked:
        return "architecture"
    if "debug" in asked or is_complaint(reading):
        return "debug"
    if reading.size > _SHORT or asked[0] is None:
        return None
    if "bugfix" in asked or "code" in asked:
        if reading.cues & (_EFFORT - {"fault", "review", "quality"}):
            return None
        return "bugfix" if "bugfix" in asked else "code"
    # What follows an easy request must be easy too, or no more than the end of a list.
    for clause, request in zip(reading.clauses, asked, strict=True):
        if request is None and (len(clause.words) > 2 or clause.cues & _EFFORT or clause.opening):
            return None
    return asked[0]


def _request(clause: Clause) -> TaskClass | None:
    return _mechanical(clause) or _demanding(clause) or _simple(clause)


def _mechanical(clause: Clause) -> TaskClass | None:
    """Requests that stay easy whatever they are about: "fix the typo in the design notes"."""
    opening, cues = clause.opening, clause.cues
    if cues & {"why", "large", "deep"} or opening & {"design", "investigate", "weigh"}:
        return None
    if "cosmetic" in cues and opening & {"fix", "edit", "remove"} and "fault" not in cues:
        return "format"
    if "digest" in cues and opening & {"build", "edit", "digest"} and "software" not in cues:
        return "summarize"
    return None


def _demanding(clause: Clause) -> TaskClass | None:
    opening, cues = clause.opening, clause.cues
    if "design" in opening and cues & {"design_topic", "system", "large"}:
        return "architecture"
    if opening & {"git", "restyle", "summarize", "run", "define", "locate"}:
        return None
    if "weigh" in cues and cues & {"design_topic", "system"}:
        return "architecture"
    if "investigate" in cues and cues & {"fault", "elusive", "why"}:
        return "debug"
    if "elusive" in cues and cues & {"fault", "why"} and "build" not in opening:
        return "debug"
    if "fix" in opening and "fault" in cues:
        return "bugfix"
    if ("build" in opening and "software" in cues) or "refactor" in opening:
        return "code"
    return None


def _simple(clause: Clause) -> TaskClass | None:
    opening, cues = clause.opening, clause.cues
    if cues & _EFFORT or opening & {"build", "fix", "refactor"}:
        return None
    if "summarize" in opening:
        return "summarize"
    if "restyle" in opening:
        return "format"
    if "git" in opening and ("repository" in cues or len(clause.words) <= 3):
        return "chore"
    if "run" in opening and cues & {"command", "repository"}:
        return "chore"
    if opening & {"locate", "define"}:
        return "lookup"
    return None
