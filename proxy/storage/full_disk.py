"""Accounting for calls on a full disk: spare space, and a count that needs no space."""

import os
import re
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from proxy.ledger.unsettled import Unsettled

RESERVE_BYTES = 2**20

_RESERVE_NAME = "reserve"
_MARKER = re.compile(r"(gap-\w+)\.(\d+)\.([1-9]\d*)\.v1")


def reserve_space(data_dir: Path) -> None:
    """Sets space aside for `release_space` to give back, unless it is nearly all that is left."""
    with suppress(OSError):
        if shutil.disk_usage(data_dir).free > 2 * RESERVE_BYTES:
            with create(data_dir / _RESERVE_NAME) as file:
                # Random, so that a file system that compresses sets as much aside.
                file.write(secrets.token_bytes(RESERVE_BYTES))


def release_space(data_dir: Path) -> None:
    with suppress(OSError):
        (data_dir / _RESERVE_NAME).unlink()


class GapMarker:
    """An empty file whose name counts the calls that only this process's memory knows of.

    It is locked while the process lives. Whoever finds it afterwards lists them as unsettled.
    """

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._open: tuple[BinaryIO, Path] | None = None

    def set(self, calls: int, now: float) -> None:
        with suppress(OSError):
            if calls:
                file, path = self._open = self._open or self._begin(now)
                stem = path.name.rsplit(".", 2)[0]
                self._open = file, path.rename(path.with_name(f"{stem}.{calls}.v1"))
            elif self._open:
                self._open[1].unlink(missing_ok=True)
                self.close()

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    def take(self) -> tuple[Path, Unsettled] | None:
        """One that a process has left behind. Remove it once it is booked."""
        for path in self._data_dir.glob("gap-*"):
            if found := _MARKER.fullmatch(path.name):
                with suppress(OSError), path.open("rb") as file:
                    lock(file)
                    return path, Unsettled(found[1], float(found[2]), calls=int(found[3]))
        return None

    def _begin(self, now: float) -> tuple[BinaryIO, Path]:
        # With a count of 0, so that nobody takes it before it is locked.
        path = self._data_dir / f"gap-{secrets.token_hex(8)}.{int(now)}.0.v1"
        lock(file := create(path))
        return file, path


def create(path: Path) -> BinaryIO:
    """A new, unbuffered file for its owner alone."""
    return open(path, "xb", 0, opener=lambda name, flags: os.open(name, flags, 0o600))


def lock(file: BinaryIO) -> None:
    if sys.platform != "win32":  # There, a file that is open cannot be removed.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
