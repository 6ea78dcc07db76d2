"""Regular expressions and globs. Both run on RE2, so no input can make a match slow."""

from collections.abc import Iterable, Iterator
from typing import Self
from unicodedata import normalize

import re2

_PIECE = 1024


class PatternError(ValueError):
    """The text is not an RE2 expression."""


class Pattern:
    """A case-insensitive expression that may match anywhere in a text."""

    def __init__(self, expression: str) -> None:
        options = re2.Options()
        options.case_sensitive = False
        options.never_capture = True
        options.log_errors = False
        try:
            self._search = re2.compile(_utf8(expression), options).search
        except re2.error as error:
            reason = error.args[0]
            raise PatternError(
                reason.decode(errors="replace") if isinstance(reason, bytes) else reason
            ) from None

    @classmethod
    def from_globs(cls, globs: Iterable[str]) -> Self:
        """Matches a whole text against any of the globs. Only `*` and `?` are special."""
        return cls(rf"(?s)\A(?:{'|'.join(map(_translate, globs))})\z")

    def matches(self, text: str) -> bool:
        return self._search(_utf8(text)) is not None


def _translate(glob: str) -> str:
    wildcards = {"*": ".*", "?": "."}
    chars = normalize("NFC", glob)
    return "".join(wildcards.get(char) or rf"\x{{{ord(char):x}}}" for char in chars)


def _utf8(text: str) -> bytes:
    # An accent can be spelled two ways, and JSON can carry lone surrogates, which UTF-8 cannot.
    if len(text) <= _PIECE or text.isascii():
        return normalize("NFC", text).encode(errors="replace")
    return b"".join([normalize("NFC", piece).encode(errors="replace") for piece in _pieces(text)])


def _pieces(text: str) -> Iterator[str]:
    """Cuts text, at spaces if any, since normalising a run of accents takes quadratic time."""
    start = 0
    while start < len(text):
        space = text.rfind(" ", start + 1, start + _PIECE)
        end = space if space > 0 else start + _PIECE
        yield text[start:end]
        start = end
