"""Errors that say where a rules file is wrong and how to put it right."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

Finding = tuple[KeyPath, str, str]
"""A warning: where it is, the problem and the fix."""


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}, line {self.line}"


class RulesError(Exception):
    """The rules cannot be used. The text is one line that is safe to print or log."""

    files: tuple[Path, ...] = ()
    """The files that were reached, missing ones included. An edit to any may be the cure."""

    def __init__(self, place: Place, problem: str, fix: str) -> None:
        super().__init__(describe(place, problem, fix))
        self.place, self.problem, self.fix = place, problem, fix


class SettingError(Exception):
    """A problem in the merged settings, which the loader traces back to a file and a line."""

    def __init__(self, path: KeyPath, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.path = path
        self.problem = problem
        self.fix = fix


def describe(place: Place, problem: str, fix: str) -> str:
    return printable(f"{place}: {problem}. Fix: {fix}{'' if fix.endswith('?') else '.'}")


def printable(text: str) -> str:
    """Escapes control characters, so that the text cannot forge a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(text: str) -> str:
    return f"'{text}'" if len(text) <= 80 else f"'{text[:77]}...'"


def closest(text: str, choices: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(text[:80].lower(), list(choices), n=1, cutoff=0.65)
    return matches[0] if matches else None


def did_you_mean(text: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if similar := closest(text, choices):
        return f"did you mean {quote(similar)}?"
    return f"use one of {', '.join(choices)}"
