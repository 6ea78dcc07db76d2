"""The index from a client's session to its conversations, kept among the states.

Each pair has a key of its own, so that nodes which serve one session never overwrite each other.
"""

from hashlib import blake2b
from typing import NamedTuple

from proxy.ledger.record import CallRecord
from proxy.storage import codec
from proxy.storage.database import Sql, select_among

_PREFIX = b"in-session-1:"


class Position(NamedTuple):
    """How far a session has been read: its highest row, and the calls up to there."""

    seq: int = 0
    calls: int = 0


def link_key(salt: bytes, session: str, conversation: str) -> bytes:
    digest = blake2b(session.encode(errors="replace"), key=salt, digest_size=16).digest()
    return _PREFIX + digest + conversation.encode()


def calls_after(
    db: Sql, salt: bytes, session: str, position: Position
) -> tuple[list[CallRecord], Position]:
    """The later calls of every tenant that has used this name for a session.

    If earlier rows have come or gone since, as a slow commit's do, it gives all of them.
    """
    conversations = _conversations_in(db, salt, session)
    query = "SELECT count(*) FROM calls WHERE seq <= ? AND conversation IN ({})"
    if sum(n for (n,) in select_among(db, query, conversations, position.seq)) != position.calls:
        position = Position()
    query = "SELECT seq, record FROM calls WHERE seq > ? AND conversation IN ({})"
    rows = sorted(select_among(db, query, conversations, position.seq))
    reached = Position(rows[-1][0], position.calls + len(rows)) if rows else position
    return [codec.decode(record) for _, record in rows], reached


def _conversations_in(db: Sql, salt: bytes, session: str) -> list[str]:
    start = link_key(salt, session, "")
    rows = db.execute("SELECT key FROM states WHERE key > ? AND key < ?", (start, start + b"\xff"))
    return [bytes(key).removeprefix(start).decode() for (key,) in rows]
