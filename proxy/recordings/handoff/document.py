"""What a handoff holds, and its form as Markdown of a limited size."""

import re

from msgspec import Struct
from msgspec.structs import replace

VERSION = 1

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_TITLE = "# Handoff"
_MARK = f"<!-- tokenthrift handoff, version {VERSION} -->"
_HEADINGS = {
    "goal": "Goal",
    "instructions": "What the user said since, oldest first",
    "latest_request": "Latest request",
    "pending": "Pending",
    "done": "Done",
    "decisions": "Decisions and findings",
    "failed": "What failed",
    "files": "Hot files",
    "stopped_at": "Where it stopped",
}
_TEXTS = ("goal", "latest_request", "stopped_at")
_MOST_URGENT_FIRST = ("pending", "files")
_MOST_ITEMS = {"files": 12, "failed": 8, "decisions": 12, "instructions": 20}
_MOST_OF_ANY = 60
_WEIGHTS = {
    "pending": 4.0,
    "latest_request": 2.0,
    "goal": 2.0,
    "instructions": 1.5,
    "stopped_at": 1.5,
}
"""When it is too long, each section keeps room in proportion to this. The others have 1."""
_LEFT_OUT = re.compile(r"\((\d+) more left out\)")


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


def to_markdown(handoff: Handoff) -> str:
    sections = [
        f"{_TITLE}\n{_MARK}",
        f"The state of earlier work, from conversation {handoff.conversation}. The latest request"
        " may have replaced the goal. Read a file again before you edit it.",
    ]
    for name, heading in _HEADINGS.items():
        if value := getattr(handoff, name):
            # Quoted, so that a heading in somebody's text does not pass for one of ours.
            lines, mark = (value.split("\n"), ">") if name in _TEXTS else (value, "-")
            body = "\n".join(f"{mark} {each}".rstrip() for each in lines)
            sections.append(f"## {heading}\n{body}")
    return "\n\n".join(sections) + "\n"


def from_markdown(text: str) -> tuple[Handoff, str] | None:
    """The handoff in a message, and the rest of the message."""
    before, mark, after = text.partition(_MARK)
    if not mark:
        return None
    names = {f"## {heading}": name for name, heading in _HEADINGS.items()}
    found: dict[str, list[str]] = {}
    lines, name, end = after.splitlines(), "", 0
    for number, each in enumerate(lines):
        if each in names:
            name = names[each]
        elif name and each.startswith(">" if name in _TEXTS else "- "):
            found.setdefault(name, []).append(each[2:])
            end = number + 1
        elif name and each.strip():
            break
    handoff = Handoff(conversation="", at=0)
    for name, items in found.items():
        kept = [item for item in items if not _LEFT_OUT.fullmatch(item)]
        setattr(handoff, name, "\n".join(items) if name in _TEXTS else kept)
    return handoff, "\n".join([before.rstrip().removesuffix(_TITLE), *lines[end:]]).strip()


def fitted(whole: Handoff, max_characters: int) -> Handoff:
    """Shortens whichever section is longest for its weight, until the Markdown fits."""
    room = {name: len(getattr(whole, name)) for name in _HEADINGS}
    for name in room.keys() - _TEXTS:
        room[name] = min(room[name], _MOST_ITEMS.get(name, _MOST_OF_ANY))
    while True:
        cut = replace(whole, **{n: _cut(n, getattr(whole, n), size) for n, size in room.items()})
        if len(to_markdown(cut)) <= max_characters or not any(room.values()):
            return cut
        sizes = {n: len(str(getattr(cut, n))) / _WEIGHTS.get(n, 1) for n in room if room[n]}
        longest = max(sizes, key=sizes.__getitem__)
        room[longest] = room[longest] * 9 // 10


def _cut(name: str, value: str | list[str], size: int) -> str | list[str]:
    if len(value) <= size:
        return value
    if isinstance(value, str):
        return clipped(value, size) if size > 20 else ""
    more = f"({len(value) - size} more left out)"
    return (
        [*value[:size], more] if name in _MOST_URGENT_FIRST else [more, *value[len(value) - size :]]
    )
