"""The background gateway that `run` starts, and the lock that tells when no run needs it."""

import os
import pickle
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from pathlib import Path

import click

from proxy.cli.commands import serve
from proxy.cli.console import escape_unencodable_output

_WAIT_SECONDS = 60
"""Longer than a stopping gateway takes to finish its calls."""
_POLL_SECONDS = 0.25


class PortLock:
    """A lock on a port: each run shares it, and the gateway stops once it can take it alone.

    It is a SQLite file's, since those work on every platform and end with their process.
    """

    def __init__(self, port: int) -> None:
        path = _folder() / f"{port}.lock"
        self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)

    def acquire_shared(self) -> None:
        """Takes a shared lock, waiting first for any gateway that is stopping."""
        self._db.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}")
        self._db.execute("BEGIN")
        self._db.execute("SELECT count(*) FROM sqlite_master").fetchall()
        self._db.execute("PRAGMA busy_timeout = 0")

    def try_exclusive(self) -> bool:
        """Drops the shared lock, and takes an exclusive one if nobody else holds any."""
        self._db.rollback()
        try:
            self._db.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return False
        return True

    def close(self) -> None:
        self._db.close()


def _folder() -> Path:
    """The lock folder: one per user, as runs with different data folders can share a gateway."""
    if sys.platform == "win32":
        folder = Path(tempfile.gettempdir(), "tokenthrift")
        folder.mkdir(exist_ok=True)
        return folder
    folder = Path(tempfile.gettempdir(), f"tokenthrift-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise OSError(f"{folder} belongs to another user. Fix: set TMPDIR to a folder of your own")
    return folder


def main() -> None:
    escape_unencodable_output()
    # From the parent, and through a pipe so that they stay out of the list of processes.
    settings = pickle.load(sys.stdin.buffer)
    lock = PortLock(settings["port"])
    threading.Thread(target=_stop_when_unused, args=(lock,), daemon=True).start()
    try:
        click.Context(serve.command).invoke(serve.command, **settings)
    except click.ClickException as error:
        sys.exit(error.format_message())


def _stop_when_unused(lock: PortLock) -> None:
    while not lock.try_exclusive():
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
