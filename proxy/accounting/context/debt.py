"""Context debt: what a conversation takes in that an earlier one in its project already had."""

import re

from xxhash import xxh32_digest

from proxy.accounting.context.lines import Lines
from proxy.planning.context_history import ContextHistory, ProjectMemory, with_mark

_MOST = 0.5
_READS_OF_A_CONVERSATION = 512
_READS_OF_A_PROJECT = 2048
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_MIN_SENTENCE = 40
_MAX_SENTENCES = 32
_CHARACTERS_READ = 8000
_CHARACTERS_PER_TOKEN = 4.5


class Intake:
    """The lines and sentences of one turn that are new to its conversation."""

    def __init__(self, history: ContextHistory, project: ProjectMemory) -> None:
        self.file_tokens = self.text_tokens = 0
        self._history = history
        self._project = project
        self._lines: list[Lines] = []
        self._sentences: list[bytes] = []

    def take_lines(self, lines: Lines, tokens: int) -> bool:
        """Whether the conversation has read most of them before."""
        own = lines.share_in(self._history.lines)
        if own < 1:
            self._history.lines = lines.added_to(self._history.lines, _READS_OF_A_CONVERSATION)
            # The project's lines include this conversation's.
            anyones = lines.share_in(self._project.lines)
            self.file_tokens += round(tokens * max(anyones - own, 0))
            if anyones < 1:
                self._lines.append(lines)
        return own >= _MOST

    def take_text(self, typed: str, salt: bytes) -> None:
        pieces = _SENTENCE_END.split(typed[:_CHARACTERS_READ].lower())
        for piece in [p for p in pieces if len(p) >= _MIN_SENTENCE][:_MAX_SENTENCES]:
            sentence = " ".join(piece.split()).rstrip(".!?")
            mark = xxh32_digest(salt + sentence.encode(errors="replace"))
            if mark in self._history.sentences:
                continue
            self._history.sentences = with_mark(self._history.sentences, mark)
            if mark in self._project.sentences:
                self.text_tokens += round(len(sentence) / _CHARACTERS_PER_TOKEN)
            else:
                self._sentences.append(mark)

    def tell_project(self) -> None:
        project = self._project
        for lines in self._lines:
            project.lines = lines.added_to(project.lines, _READS_OF_A_PROJECT)
        for mark in self._sentences:
            project.sentences = with_mark(project.sentences, mark)
        project.changed |= bool(self._lines or self._sentences)
