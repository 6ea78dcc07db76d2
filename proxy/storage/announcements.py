"""Rewrite records that PostgreSQL delivers to every node as part of their commit.

A payload is the format's version, the number of parts still to come, and a part of the records in
MessagePack and base64. The parts of one transaction arrive together and in order.
"""

import threading
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from hashlib import sha256

import msgspec
import psycopg

from proxy.storage.base import RewriteRecord
from proxy.storage.database import Sql
from proxy.storage.postgres import PATIENCE_SECONDS, Connection, PostgresServer

_VERSION = "1"
_PART_CHARACTERS = 7900
"""A payload must be shorter than 8,000 bytes."""
_RECONNECT_SECONDS = 0.1

_decode = msgspec.msgpack.Decoder(dict[bytes, RewriteRecord]).decode


class Announcements:
    """A ledger's notification channel, with a thread that listens to it."""

    def __init__(self, server: PostgresServer, salt: bytes) -> None:
        self._server = server
        # Any user of the database may use any channel, so its name is known only from the tables.
        self._channel = "tokenthrift_" + sha256(b"announcements" + salt).hexdigest()[:32]
        self._received: deque[dict[bytes, RewriteRecord]] = deque()
        self._is_closed = threading.Event()
        try:
            self._db = self._connect()
        except psycopg.Error as error:
            raise server.failure(error) from None
        threading.Thread(target=self._listen, name="ledger listener", daemon=True).start()

    def send(self, db: Sql, records: Mapping[bytes, RewriteRecord]) -> None:
        """They are delivered if and when the caller's transaction commits."""
        text = b64encode(msgspec.msgpack.encode(records)).decode()
        parts = [text[at : at + _PART_CHARACTERS] for at in range(0, len(text), _PART_CHARACTERS)]
        payloads = [f"{_VERSION} {len(parts) - n} {part}" for n, part in enumerate(parts, 1)]
        db.executemany("SELECT pg_notify(?, ?)", [(self._channel, each) for each in payloads])

    def take(self) -> Iterator[dict[bytes, RewriteRecord]]:
        """What has arrived since the last call, oldest first."""
        while self._received:
            yield self._received.popleft()

    def close(self) -> None:
        self._is_closed.set()
        self._db.cut()

    def _connect(self) -> Connection:
        db = self._server.connect(PATIENCE_SECONDS)
        try:
            db.execute(f"LISTEN {self._channel}")
        except BaseException:
            db.close()
            raise
        return db

    def _listen(self) -> None:
        while True:
            with suppress(psycopg.Error), closing(self._db):
                if not self._is_closed.is_set():
                    self._receive()
            while not self._is_closed.wait(_RECONNECT_SECONDS):
                with suppress(psycopg.Error):
                    self._db = self._connect()
                    break
            else:
                return

    def _receive(self) -> None:
        parts = []
        for notification in self._db.raw.notifies():
            version, _, rest = notification.payload.partition(" ")
            if version == _VERSION:
                to_come, _, part = rest.partition(" ")
                parts.append(part)
                if to_come == "0":
                    self._received.append(_decode(b64decode("".join(parts))))
                    parts.clear()
