"""A backlog of ledger entries, kept in the data folder while the database cannot take them.

A file is a run of entries, each its length and then MessagePack. Booking one twice does no harm,
so any process may book and remove any file that no other is still writing to.
"""

import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import Unsettled
from proxy.storage import codec
from proxy.storage.full_disk import GapMarker, create, lock, reserve_space

log = logging.getLogger(__name__)

FILE_BYTES = 512 * 1024
MAX_FILES = 2048

_CALL, _NOTE = b"c", b"n"
_SUFFIX = ".v1"
_decode_note = msgspec.msgpack.Decoder(Unsettled).decode

Entry = CallRecord | Unsettled


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data_dir = folder.parent.parent
        self.gap_marker = GapMarker(self.data_dir)
        reserve_space(self.data_dir)
        self._open: BinaryIO | None = None

    def append(self, entry: Entry) -> bool:
        """Adds an entry, or returns False if there is no room. Raises `UnbookableError`."""
        if isinstance(entry, CallRecord):
            data = _CALL + codec.encode(entry)
        else:
            data = _NOTE + msgspec.msgpack.encode(entry)
        data = len(data).to_bytes(4) + data
        try:
            file = self._open = self._open or self._begin()
            is_whole = file.write(data) == len(data)
            if not is_whole or file.tell() >= FILE_BYTES:
                self.close()
        except OSError:
            if self._open and not self._open.tell():
                with suppress(OSError):
                    Path(self._open.name).unlink()
            self.close()
            return False
        return is_whole

    def take(self) -> tuple[Path, Sequence[Entry]] | None:
        """A finished file and its entries. Remove it once they are booked."""
        if marked := self.gap_marker.take():
            return marked[0], marked[1:]
        for _ in range(2):
            for path in self.folder.glob(f"*{_SUFFIX}"):
                with suppress(OSError), path.open("rb") as file:
                    lock(file)
                    if data := file.read():  # An empty one may be about to get its lock.
                        return path, _entries(data, path)
            if self._open is None:
                break
            self.close()
        return None

    def close(self) -> None:
        if file := self._open:
            self._open = None
            file.close()

    def _begin(self) -> BinaryIO:
        for folder in (self.data_dir, self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sum(1 for _ in self.folder.iterdir()) >= MAX_FILES:
            raise OSError("the backlog is full")
        lock(file := create(self.folder / f"{secrets.token_hex(8)}{_SUFFIX}"))
        return file


def _entries(data: bytes, path: Path) -> list[Entry]:
    entries: list[Entry] = []
    start = 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4])
        kind, body = data[start + 4 : start + 5], data[start + 5 : end]
        try:
            entries.append(codec.decode(body) if kind == _CALL else _decode_note(body))
        except msgspec.DecodeError:
            log.warning("%s is cut short at byte %d; booking what comes before", path, start)
            break
        start = end
    return entries
