"""Word rules that need no model: prompts whose class is plain, bare replies and complaints."""

import re

from routing_rules.classifier.lexicon import MARKS, word_lists
from routing_rules.classifier.reading import Clause, ParsedPrompt
from routing_rules.vocabulary import TaskClass

_SHORT = 20
_MEDIUM = 45

_HARD = frozenset({"design", "investigate", "elusive", "failed_again", "deep"})
_THOUGHT = _HARD | {"design_topic", "weigh", "why", "advice"}
_EFFORT = _THOUGHT | {"fault", "review", "quality", "wish"}
_WORK = frozenset({"build", "fix", "refactor"})
_MAX_REPLY_CHARACTERS = 160
_BRIEF_CLAUSE_WORDS = 5

# Commands that steer the client and ask nothing of the model.
_CLIENT_COMMAND = re.compile(
    r"/(?:clear|compact|config|context|cost|effort|exit|fast|help|login|mcp|model|permissions"
    r"|resume|rewind|status|usage)(?:\s|\Z)"
)

# "If it still fails", "is it still failing?" and "list all that still fail" report no failure.
_NO_REPORT_AFTER = frozenset({"condition", "ask", "locate", "define", "summarize", "build"})


def plain_class(reading: ParsedPrompt) -> TaskClass | None:
    """The class of the hardest thing that is plainly asked for, if there is one."""
    clauses = reading.clauses
    if not clauses:
        return None
    if reading.size > _MEDIUM:
        # The middle of a long prompt is often pasted, and asks for nothing.
        clauses = [*clauses[:2], *clauses[2:][-1:]]
    asked = [_mechanical(clause) or _demanding(clause) or _simple(clause) for clause in clauses]
    if "architecture" in asked:
        return "architecture"
    if "debug" in asked or is_complaint(reading):
        return "debug"
    if asked[0] == "summarize" and _introduces_text(reading):
        return "summarize"
    if reading.size > _SHORT or asked[0] is None:
        return None
    if "bugfix" in asked or "code" in asked:
        if reading.cues & _THOUGHT or "large" in reading.cues:
            return None
        return "bugfix" if "bugfix" in asked else "code"
    easy = all(request or _is_list_tail(c) for c, request in zip(clauses, asked, strict=True))
    return asked[0] if easy else None


def has_hard_part(reading: ParsedPrompt) -> bool:
    """Whether anything in the prompt speaks against calling it easy."""
    return (
        bool(reading.cues & (_HARD | {"refactor", "design_topic"}))
        or any(map(_demanding, reading.clauses))
        or _borrows_a_git_verb(reading)
        or any(map(_builds_something, reading.clauses[:3]))
    )


def asks_for_work(reading: ParsedPrompt) -> bool:
    return bool(reading.cues & _WORK)


def _introduces_text(reading: ParsedPrompt) -> bool:
    """Whether a colon ends the request, and nothing after it reads as another request."""
    return ":" in reading.text[:100] and not any(
        clause.opening & (_THOUGHT | _WORK) for clause in reading.clauses[1:]
    )


def _borrows_a_git_verb(reading: ParsedPrompt) -> bool:
    """Whether a git verb is used of something else, as in "merge the two services"."""
    return (
        any("git" in clause.opening for clause in reading.clauses[:1])
        and "repository" not in reading.cues
        and bool(reading.cues & {"system", "software", "wish"})
    )


def _builds_something(clause: Clause) -> bool:
    slight = {"digest", "repository", "cosmetic", "label"}
    return "build" in clause.opening and not clause.cues & slight


def _is_list_tail(clause: Clause) -> bool:
    """Whether a clause only ends a list, as in "sort the imports in a.py and b.py"."""
    return len(clause.words) <= 2 and not clause.cues & (_EFFORT | _WORK | {"large"})


def _mechanical(clause: Clause) -> TaskClass | None:
    """Requests that stay easy whatever they are about: "fix the typo in the design notes"."""
    opening, cues = clause.opening, clause.cues
    if cues & {"why", "deep", "elusive"} or opening & {"design", "investigate", "weigh"}:
        return None
    first_object = next((each for each in clause.phrases[1:] if each != {"choice"}), frozenset())
    if opening & {"fix", "edit", "remove"} and "cosmetic" in first_object:
        return None if cues & {"fault", "software"} and len(clause.words) > 8 else "format"
    if opening & {"build", "edit"} and "digest" in first_object and "software" not in cues:
        return "summarize"
    return None


def _demanding(clause: Clause) -> TaskClass | None:
    opening, cues = clause.opening, clause.cues
    if "design" in opening and cues & {"design_topic", "system", "large"}:
        return "architecture"
    if opening & {"git", "restyle", "summarize", "run", "define", "housekeeping"}:
        return None
    if "locate" in opening and cues & {"software", "docs", "repository"}:
        return None
    if cues >= {"advice", "design_topic"} and not opening & _WORK:
        return "architecture"
    if "weigh" in cues and cues & {"design_topic", "system"} and not opening & _WORK:
        return "architecture"
    unexplained = cues & {"investigate", "elusive"} and cues & {"fault", "why"}
    if "diagnose" in opening or (unexplained and "build" not in opening):
        return "debug"
    if "fix" in opening and "fault" in cues:
        return "bugfix"
    if ("build" in opening and "software" in cues) or "refactor" in opening:
        return "code"
    return None


def _simple(clause: Clause) -> TaskClass | None:
    opening, cues = clause.opening, clause.cues
    if opening & _WORK or cues >= {"large", "system"}:
        return None
    if "summarize" in opening and not cues & (_THOUGHT - {"design_topic"}):
        return "summarize"
    if clause.words[0] == "commit" and clause.phrases[1:2] == [{"choice"}]:
        return "chore"  # "Commit the ...", whatever it was.
    if cues & _EFFORT:
        return None
    if "restyle" in opening:
        return "format"
    if opening & {"locate", "define"}:
        return "lookup"
    if "git" in opening and not cues & {"system", "software", "large"}:
        bare = len(clause.words) == 1 + ("choice" in cues)
        return "chore" if bare or "repository" in cues else None
    if "run" in opening and "command" in cues and "large" not in cues:
        return "chore"
    return None


def is_bare_reply(reading: ParsedPrompt) -> bool:
    """Whether the prompt is only an approval or a choice, such as "yes, go on" or "option 2"."""
    if _CLIENT_COMMAND.match(reading.text):
        return True
    return reading.length <= _MAX_REPLY_CHARACTERS and all(
        word.isdecimal() or (len(word) == 1 and word.isascii()) for word in reading.loose_words
    )


def is_agreement(reply: ParsedPrompt) -> bool:
    """Whether a prompt with no task of its own approves or chooses, and does not just refuse."""
    if not reply.text or _CLIENT_COMMAND.match(reply.text):
        return False
    said = set(reply.words) - MARKS - set(word_lists("proposals")["thanks"])
    return not said or not said <= set(word_lists("proposals")["refusal"])


def is_complaint(reading: ParsedPrompt) -> bool:
    """Whether the person says that the last attempt did not work."""
    if any(map(_reports_failure, reading.clauses)):
        return True
    return any(
        "failed_briefly" in clause.opening and len(clause.words) <= _BRIEF_CLAUSE_WORDS
        for clause in reading.clauses[:1]
    )


def _reports_failure(clause: Clause) -> bool:
    if "why" in clause.opening:
        return "failed_again" in clause.cues
    for cues in clause.phrases:
        if "failed_again" in cues:
            return True
        if cues & _NO_REPORT_AFTER:
            break
    return False
