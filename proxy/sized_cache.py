"""An in-memory cache for values whose size the client decides."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

ENTRY_BYTES = 320
"""A short key, and its place in the cache's tables."""


class SizedCache(Generic[_Key, _Value]):
    """An LRU cache that is bounded in bytes. Any thread may use it.

    `size_of` gives the bytes that a value keeps in memory. Set a value again after it has grown.
    """

    def __init__(self, most_bytes: int, size_of: Callable[[_Value], int]) -> None:
        self._size_of = size_of
        self._most_bytes = self._free_bytes = most_bytes
        self._lock = threading.Lock()
        # cachetools can count bytes, but a long history makes thousands of its slower look-ups.
        self._entries: OrderedDict[_Key, tuple[_Value, int]] = OrderedDict()

    def get(self, key: _Key) -> _Value | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                return entry[0]
        return None

    def update(self, values: Mapping[_Key, _Value]) -> None:
        for key, value in values.items():
            self[key] = value

    def __setitem__(self, key: _Key, value: _Value) -> None:
        """A value that is larger than the whole cache is not kept, and nor is the one before it."""
        size = self._size_of(value) + ENTRY_BYTES
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._free_bytes += replaced[1]
            if size <= self._most_bytes:
                while size > self._free_bytes:
                    _, (_, freed) = self._entries.popitem(last=False)
                    self._free_bytes += freed
                self._entries[key] = value, size
                self._free_bytes -= size
