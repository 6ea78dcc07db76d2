"""Recognises what people say about the last turn: that it may go on, or that it did not work."""

import re

from routing_rules.classifier.reading import Clause, Reading

_MAX_REPLY_CHARACTERS = 160
_BRIEF_CLAUSE_WORDS = 5

# Commands that steer the client and ask nothing of the model.
_CLIENT_COMMAND = re.compile(
    r"/(?:clear|compact|config|context|cost|effort|exit|fast|help|login|mcp|model|permissions"
    r"|resume|rewind|status|usage)(?:\s|\Z)"
)

# "If it still fails", "is it still failing?" and "list all that still fail" report no failure.
_NO_REPORT_AFTER = frozenset({"condition", "ask", "locate", "define", "summarize", "build"})


def is_bare_reply(reading: Reading) -> bool:
    """An approval or a choice, such as "yes, go on" or "option 2", and nothing else."""
    if _CLIENT_COMMAND.match(reading.text):
        return True
    return reading.length <= _MAX_REPLY_CHARACTERS and all(
        word.isdecimal() or (len(word) == 1 and word.isascii()) for word in reading.loose_words
    )


def is_complaint(reading: Reading) -> bool:
    """The person says that the last attempt did not work."""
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
