"""Storing handoffs beside the captures, with which they expire, and searching both.

There is no index, which would be a second copy of the prompts for retention to chase. Words are
matched anywhere in a passage, so scripts that leave no spaces between words need no segmenter.
"""

import json
import os
import re
import tempfile
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from proxy.exact import loads_or_none
from proxy.jsonl import Skipped
from proxy.recordings.capture.archive import Archive, day_of
from proxy.recordings.capture.parts import Parts
from proxy.recordings.handoff.document import VERSION, Handoff, line, to_markdown
from proxy.recordings.handoff.history import blocks_of, text_of
from routing_rules.classifier.typed import typed_text

_WEIGHTS = {"handoff": 4.0, "user": 3.0, "assistant": 2.0, "tool call": 1.0, "tool result": 0.5}
_PHRASE_BONUS = 3
_EXCERPTS = 3
_BEFORE, _LONGEST_EXCERPT = 60, 200
_ACCENTS = re.compile("[\u0300-\u036f]")


class _StoredHandoff(msgspec.Struct):
    days: int
    handoff: Handoff


def save_handoff(archive: Archive, handoff: Handoff) -> None:
    """Stores a handoff, replacing that day's for the same conversation. Raises `OSError`."""
    name = re.sub(r"\W", "", handoff.conversation)
    descriptor, partial = tempfile.mkstemp(".part", ".", archive.folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.encode(_StoredHandoff(archive.days, handoff)) + b"\n")
        Path(partial).replace(archive.folder / f"{day_of(handoff.at)}-handoff-{name}.json")
    finally:
        Path(partial).unlink(missing_ok=True)


def stored_handoffs(archive: Archive) -> Iterator[Handoff]:
    for path, _ in archive.files:
        if path.suffix == ".json":
            try:
                handoff = msgspec.json.decode(path.read_bytes(), type=_StoredHandoff).handoff
                if handoff.version != VERSION:
                    raise ValueError(f"handoff version {handoff.version} is not known")
                yield handoff
            except (OSError, ValueError) as error:
                archive.skipped.setdefault(Skipped(str(path), 1, str(error)))


class Excerpt(Struct, frozen=True):
    source: str
    text: str


class Match(Struct):
    conversation: str
    at: float
    """Of its latest request."""
    project: str = ""
    score: float = 0.0
    excerpts: list[Excerpt] = []


class _Passage(NamedTuple):
    conversation: str
    source: str
    text: str


def search(archive: Archive, query: str) -> list[Match]:
    """The conversations that match, best first, and among equals the latest first."""
    words = _folded(query).split()
    if not words:
        return []
    phrase = re.compile(r"\s+".join(map(re.escape, words)))
    matches: dict[str, Match] = {}
    scores: dict[str, dict[Excerpt, float]] = {}
    for conversation, source, text in _passages(archive, matches):
        folded = _folded(text)
        if all(word in folded for word in words):
            together = phrase.search(folded)
            at = together.start() if together else folded.find(max(words, key=len))
            score = _WEIGHTS[source] * (_PHRASE_BONUS if together else 1)
            scores.setdefault(conversation, {})[Excerpt(source, _around(text, at))] = score
    for conversation, found in scores.items():
        match = matches[conversation]
        match.excerpts = sorted(found, key=lambda excerpt: -found[excerpt])[:_EXCERPTS]
        match.score = sum(found[excerpt] / rank for rank, excerpt in enumerate(match.excerpts, 1))
    return sorted((matches[name] for name in scores), key=lambda m: (-m.score, -m.at))


def _passages(archive: Archive, matches: dict[str, Match]) -> Iterator[_Passage]:
    """Yields every searchable text, and adds each conversation that it meets to `matches`."""
    seen: dict[str, set[int]] = {}
    file: Parts | None = None
    for call, parts in archive.requests():
        if call.role in ("fork", "side_call", "safety_check"):
            continue  # They only quote other conversations.
        if parts is not file:
            file, seen = parts, {}
        project = call.headers.get("x-tokenthrift-project", "")
        match = matches.setdefault(call.conversation, Match(call.conversation, call.at, project))
        match.at = max(match.at, call.at)
        known = seen.setdefault(call.conversation, set())
        for number in (*call.received.messages, call.reply):
            if number is not None and number not in known:
                known.add(number)
                for source, text in _texts(loads_or_none(parts.text(number))):
                    yield _Passage(call.conversation, source, text)
    for handoff in stored_handoffs(archive):
        matches.setdefault(handoff.conversation, Match(handoff.conversation, handoff.at))
        sections = to_markdown(handoff).split("\n## ")[1:]
        text = "\n".join(section.partition("\n")[2] for section in sections)
        yield _Passage(handoff.conversation, "handoff", text)


def _texts(message: Any) -> Iterator[tuple[str, str]]:
    for block in blocks_of(message):
        kind, text = block.get("type"), text_of(block)
        if kind == "tool_use":
            given = json.dumps(block.get("input"), ensure_ascii=False)
            yield "tool call", f"{block.get('name')} {given}"
        elif message.get("role") == "assistant":
            yield "assistant", text
        elif kind == "text" and (typed := typed_text(text)):
            yield "user", typed
        else:
            yield "tool result", text


def _folded(text: str) -> str:
    """The text without case, Latin accents or differences of width."""
    if text.isascii():
        return text.lower()
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", plain.lower())


def _around(text: str, folded_at: int) -> str:
    # Folding changes lengths, so the place in the text itself is searched for.
    at = bisect_left(range(len(text)), folded_at, key=lambda end: len(_folded(text[:end])))
    start = max(at - _BEFORE, 0)
    return ("..." if start else "") + line(text[start:], _LONGEST_EXCERPT)
