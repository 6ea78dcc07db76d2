"""What SQLite's errors mean for the ledger, and what to do about them."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from proxy.storage.base import StorageError

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# SQLite reports a quota, or no room for its shared memory, as an I/O error.
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE)
_DAMAGE_WITH_NO_CODE = ("Could not decode to UTF-8", "unsupported file format")
_LONGEST_CAUSE = 100


class DamagedError(Exception):
    """A file that SQLite reads, but that does not hold what was written to it."""


def has_no_room(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", 0) in _NO_ROOM


def explained(error: Exception, place: Path | str) -> StorageError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    if isinstance(error, UnicodeDecodeError):  # SQLite's own message quotes the damage.
        cause = "it holds text that is not UTF-8"
    if _is_damage(error):
        return StorageError(
            f"the ledger at {place} is damaged ({cause[:_LONGEST_CAUSE]}). Nothing was removed."
            " Fix: stop the gateway, and move the file and any -wal file beside it to another"
            " folder. Then restore a backup, or let `tokenthrift serve` start a new ledger"
        )
    fix = ". Fix: free some space on that disk" if has_no_room(error) else ""
    return StorageError(f"cannot use the ledger at {place}: {cause}{fix}")


@contextmanager
def storage_errors(place: Path | str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, msgspec.DecodeError, UnicodeDecodeError, DamagedError) as error:
        raise explained(error, place) from error


def _is_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # without its detail
        return code in _DAMAGE or str(error).startswith(_DAMAGE_WITH_NO_CODE)
    return isinstance(error, msgspec.DecodeError | UnicodeDecodeError | DamagedError)
