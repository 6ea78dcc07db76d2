"""Checks of a user's set-up, and tests of what the gateway assumes about their upstream."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "unknown", "problem"]
    text: str
    fix: str = ""


Checked = tuple[str, Finding]
"""A topic, and a finding on it."""


def in_rules(setting: str) -> str:
    return f"set `{setting}` in your rules file"
