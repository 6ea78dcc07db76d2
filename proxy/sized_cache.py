"""An in-memory cache for values whose size the client decides."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

_ENTRY_BYTES = 320
"""A short key, and its place in the cache's tables."""


class SizedCache(Generic[_Key, _Value]):
    """An LRU cache that is bounded in bytes. Any thread may use it.

    `size_of` gives the bytes that a value keeps in memory. Set a value again after it has grown.
    """

    def __init__(self, most_bytes: int, size_of: Callable[[_Value], int]) -> None:
        self._size_of = size_of
        self._lock = threading.Lock()
        self._entries: LRUCache[_Key, tuple[_Value, int]] = LRUCache(most_bytes, lambda e: e[1])

    def get(self, key: _Key) -> _Value | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def __setitem__(self, key: _Key, value: _Value) -> None:
        """A value that is larger than the whole cache is not kept, and nor is the one before it."""
        size = self._size_of(value) + _ENTRY_BYTES
        with self._lock:
            self._entries.pop(key, None)
            if size <= self._entries.maxsize:
                self._entries[key] = value, size
