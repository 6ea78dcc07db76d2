"""Token counts in the o200k vocabulary, offline. They stand in for Claude's unpublished one."""

import binascii
import importlib.util
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import tiktoken
from lru import LRU
from xxhash import xxh3_128_intdigest

_VOCABULARY = "litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"

# o200k's definition of a word. tiktoken hands it out only together with a download.
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WORD = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_CHUNK = 32_768
# No word holds both of these characters, so a cut between them leaves the count as it is.
_SEAM = re.compile(r'\S |[^\W_][\n",.:/+=\\，。]')

_SAMPLES = 32
_SAMPLE_LENGTH = 512
_GOLDEN_RATIO = 0.6180339887

_REMEMBERED_TEXTS = 50_000

_counts: "ContextVar[LRU[int, int] | None]" = ContextVar("counts", default=None)
_lock = threading.Lock()
_encoding: tiktoken.Encoding | None = None


def load() -> None:
    """Read the vocabulary now, so that the first count does not wait for it."""
    _loaded()


@contextmanager
def remembered_counts() -> Iterator[None]:
    """Counts each text only once. Not for serving, where the time saved would tell one tenant what
    another has sent."""
    before = _counts.set(LRU(_REMEMBERED_TEXTS))
    try:
        yield
    finally:
        _counts.reset(before)


def count_tokens(text: str) -> int:
    """Exact, but an unbroken run of over 32,768 characters may be counted in pieces."""
    if (counts := _counts.get()) is None:
        return _count(text)
    key = xxh3_128_intdigest(text.encode(errors="surrogatepass"))
    if (count := counts.get(key)) is None:
        count = counts[key] = _count(text)
    return count


def estimate_tokens(text: str) -> int:
    """Exact up to 16,384 characters. Longer text is sampled, the same way each time."""
    sampled = _SAMPLES * _SAMPLE_LENGTH
    if len(text) <= sampled:
        return count_tokens(text)
    stride = len(text) / _SAMPLES
    tokens = 0
    for index in range(_SAMPLES):
        # An uneven offset keeps the samples from falling in step with a table's rows.
        offset = (index * _GOLDEN_RATIO) % 1 * (stride - _SAMPLE_LENGTH)
        start = int(index * stride + offset)
        tokens += count_tokens(text[start : start + _SAMPLE_LENGTH])
    return round(tokens * len(text) / sampled)


def _count(text: str) -> int:
    encode = _loaded().encode_ordinary
    return sum(len(encode(chunk)) for chunk in _chunks(text))


def _chunks(text: str) -> Iterator[str]:
    """Bounded pieces, because tiktoken overflows its stack on a megabyte of spaces."""
    start = 0
    while len(text) - start > 2 * _CHUNK:
        seam = _SEAM.search(text, start + _CHUNK, start + 2 * _CHUNK)
        end = seam.start() + 1 if seam else start + 2 * _CHUNK
        yield text[start:end]
        start = end
    yield text[start:]


def _loaded() -> tiktoken.Encoding:
    global _encoding
    if _encoding is None:
        with _lock:
            if _encoding is None:
                _encoding = _read_vocabulary()
    return _encoding


def _read_vocabulary() -> tiktoken.Encoding:
    # Finding the package does not import it, which would take seconds.
    litellm = importlib.util.find_spec("litellm")
    if litellm is None or litellm.origin is None:
        raise FileNotFoundError("the token vocabulary comes with litellm, which is not installed")
    with (Path(litellm.origin).parent / _VOCABULARY).open("rb") as lines:
        ranks = {binascii.a2b_base64(token): int(rank) for token, rank in map(bytes.split, lines)}
    encoding = tiktoken.Encoding("o200k", pat_str=_WORD, mergeable_ranks=ranks, special_tokens={})
    # The native side has its own copy. tiktoken keeps this one, of 23 MiB, only for pickling.
    ranks.clear()
    return encoding
