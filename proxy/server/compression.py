"""Decompresses a request's body, stopping at a limit. Damaged data raises `ValueError`."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

_STEP_BYTES = 2**20


class TooLargeError(Exception):
    """The data decompresses to more than the limit."""


def _gzip(body: bytes, limit: int) -> bytes:
    try:
        return _read(gzip.GzipFile(fileobj=io.BytesIO(body)), limit)
    except (zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise ValueError from error


def _zstd(body: bytes, limit: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        return _read(zstd.ZstdFile(io.BytesIO(body)), limit)
    except (zstd.ZstdError, EOFError) as error:
        raise ValueError from error


def _deflate(body: bytes, limit: int) -> bytes:
    has_header = body[:1] and body[0] & 0xF == zlib.DEFLATED  # Some clients leave it out.
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    try:
        whole = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise ValueError from error
    if len(whole) > limit:
        raise TooLargeError
    if not stream.eof:
        raise ValueError
    return whole


def _read(file: io.BufferedIOBase, limit: int) -> bytes:
    pieces, size = [], 0
    with file:
        while piece := file.read(_STEP_BYTES):
            if (size := size + len(piece)) > limit:
                raise TooLargeError
            pieces.append(piece)
    return b"".join(pieces)


DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
}
"""By `content-encoding`."""
