"""What the system says of open files: how many a process may have, and who is writing to one."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

_WANTED_LIMITS = (2**20, 10_240)
"""macOS reports no hard limit, and may refuse more than the second."""


def raise_descriptor_limit() -> None:
    """Raises the soft limit towards the hard one, for this process and those that it starts."""
    if sys.platform != "win32":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        for wanted in _WANTED_LIMITS:
            soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft > descriptor_limit():
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def descriptor_limit() -> int:
    if sys.platform != "win32":
        import resource

        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if soft != resource.RLIM_INFINITY:
            return soft
    return sys.maxsize


def is_open_for_writing(path: Path) -> bool:
    """False where that cannot be known. Only Linux tells, and only the file's owner or root."""
    if sys.platform == "linux" and path.is_file():
        import fcntl

        with suppress(OSError), path.open("rb") as file:
            # A writer that comes before the file is closed sends a signal. This one is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
    return False
