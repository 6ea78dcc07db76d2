"""The garbage collector's settings for a process that handles many requests."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 5_000
"""Python's own 700 are fewer than a few requests hold, and so walks objects that soon go anyway."""
_YOUNG_COLLECTIONS = 2
"""Before the next generation is collected. With Python's 10, that pause is several times longer."""


@contextmanager
def collect_rarely() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, _YOUNG_COLLECTIONS, *thresholds[2:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
