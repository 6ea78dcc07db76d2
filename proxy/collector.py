"""The garbage collector's settings for a process that handles many requests."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 10_000
"""Python's own 700 are fewer than a few requests hold, and so walks objects that soon go anyway."""


@contextmanager
def collect_rarely() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
