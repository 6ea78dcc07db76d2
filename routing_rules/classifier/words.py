"""Splits text of any script into comparable words."""

import re
import unicodedata

# Thai, kana, Han and Hangul: words are unspaced or take endings, so each character stands alone.
_DENSE = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are not word characters to `re`.
_WORD = re.compile(
    r"[a-z0-9_]+(?:[./\\:@]+[a-z0-9_]+)+"  # A path, address or dotted name.
    rf"|[{_INDIC}]+|[^\W{_DENSE}]+|[{_DENSE}]"
    r"|[?,]|[.!;:\n。、।؟]"
)
_IGNORED = re.compile("[\u0300-\u036f'’\ufeff\u200b]")
_PUNCTUATION = {**dict.fromkeys(".!;:\n。।", "."), "、": ",", "؟": "?"}

MARKS = frozenset(".,?")


def split_words(text: str) -> list[str]:
    """Lower-case words without accents or apostrophes, and the `MARKS` between them."""
    # One character can expand into 18, so the length is bounded again.
    expanded = unicodedata.normalize("NFKD", text)[: 4 * len(text)]
    plain = _IGNORED.sub("", expanded.casefold())
    return [
        _PUNCTUATION.get(word, word) for word in _WORD.findall(unicodedata.normalize("NFC", plain))
    ]


def is_dense(word: str) -> bool:
    """Whether the word is one character of a script that is split by character."""
    return len(word) == 1 and word >= "\u0e00"
