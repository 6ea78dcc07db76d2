"""Context debt: what a conversation takes in that an earlier one in its project already had."""

import re

from xxhash import xxh32_digest

from proxy.insight.trail import ProjectMemory, Trail, with_mark

_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_MIN_SENTENCE = 40
_MAX_SENTENCES = 32
_CHARACTERS_READ = 8000
_CHARACTERS_PER_TOKEN = 4.5


class Intake:
    """The files and sentences of one turn that are new to its conversation."""

    def __init__(self, trail: Trail, project: ProjectMemory) -> None:
        self.file_tokens = self.text_tokens = 0
        self._trail = trail
        self._project = project
        self._files: list[bytes] = []
        self._sentences: list[bytes] = []

    def take_file(self, mark: bytes, tokens_read: int) -> bool:
        """Whether the conversation has had this file before."""
        if mark in self._trail.known:
            return True
        self._trail.known = with_mark(self._trail.known, mark)
        if mark in self._project.files:
            self.file_tokens += tokens_read
        else:
            self._files.append(mark)
        return False

    def take_text(self, typed: str, salt: bytes) -> None:
        pieces = _SENTENCE_END.split(typed[:_CHARACTERS_READ].lower())
        for piece in [p for p in pieces if len(p) >= _MIN_SENTENCE][:_MAX_SENTENCES]:
            sentence = " ".join(piece.split()).rstrip(".!?")
            mark = xxh32_digest(salt + sentence.encode(errors="replace"))
            if mark in self._trail.known:
                continue
            self._trail.known = with_mark(self._trail.known, mark)
            if mark in self._project.sentences:
                self.text_tokens += round(len(sentence) / _CHARACTERS_PER_TOKEN)
            else:
                self._sentences.append(mark)

    def tell_project(self) -> None:
        project = self._project
        for mark in self._files:
            project.files = with_mark(project.files, mark)
        for mark in self._sentences:
            project.sentences = with_mark(project.sentences, mark)
        project.changed |= bool(self._files or self._sentences)
