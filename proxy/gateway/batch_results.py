"""Relaying a batch's results unchanged, and booking them on the way."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from proxy.http import Response

MAX_LINE_BYTES = 32 * 2**20

BookLines = Callable[[list[bytes], bool], Coroutine[Any, Any, bool]]
"""Takes whole lines, and whether they are the last. Returns False if no more should be given."""


class ResultsStream(Response):
    """Each line is booked before its end is passed on, and only the line under way is held."""

    def __init__(self, upstream: Response, book: BookLines) -> None:
        super().__init__(upstream.status, upstream.headers)
        self._upstream = upstream
        self._book: BookLines | None = book
        self._partial = bytearray()

    async def read_chunk(self) -> bytes:
        chunk = await self._upstream.read_chunk()
        if self._book is None:
            return chunk
        lines = self._lines(chunk or b"\n")
        if lines or not chunk:
            # A client that leaves must not cut off a commit from its charge to the budgets.
            goes_on = await asyncio.shield(self._book(lines, not chunk))
            self._book = self._book if chunk and goes_on else None
        return chunk

    async def aclose(self) -> None:
        await self._upstream.aclose()

    def _lines(self, chunk: bytes) -> list[bytes]:
        """An overlong line loses its end, and so counts as one that cannot be read."""
        first, *others = chunk.split(b"\n")
        self._partial += first[: max(MAX_LINE_BYTES - len(self._partial), 0)]
        if not others:
            return []
        lines, self._partial = [bytes(self._partial), *others[:-1]], bytearray(others[-1])
        return [line for line in lines if line.strip()]
