"""What a handoff holds."""

import re

from msgspec import Struct

VERSION = 1

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Handoff(Struct, kw_only=True):
    """The state of a conversation's work. `pending` and `files` go by urgency, others by age."""

    version: int = VERSION
    conversation: str
    at: float
    """Of the conversation's last request."""
    refined_by: str = ""
    goal: str = ""
    instructions: list[str] = []
    """What the person said between the goal and the latest request."""
    latest_request: str = ""
    pending: list[str] = []
    done: list[str] = []
    decisions: list[str] = []
    failed: list[str] = []
    files: list[str] = []
    stopped_at: str = ""


def clipped(text: str, limit: int) -> str:
    """The text without control characters, and without its middle if it is too long."""
    text = re.sub(r"\n\s*\n", "\n\n", _UNSAFE.sub("", _TERMINAL_CODES.sub("", text))).strip()
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail - 5].rstrip()} [...] {text[len(text) - tail + 2 :].lstrip()}"


def line(text: str, limit: int) -> str:
    """The text on one line, and without its end if it is too long."""
    text = " ".join(clipped(text[: 8 * limit], 8 * limit).split())
    return text if len(text) <= limit else text[: limit - 3].rstrip() + "..."
