"""The index from a client's session to its conversations, kept among the states.

Each pair has a key of its own, so that nodes which serve one session never overwrite each other.
"""

from hashlib import blake2b

from proxy.storage.database import Sql

_PREFIX = b"in-session-1:"


def link_key(salt: bytes, session: str, conversation: str) -> bytes:
    digest = blake2b(session.encode(errors="replace"), key=salt, digest_size=16).digest()
    return _PREFIX + digest + conversation.encode()


def conversations_in(db: Sql, salt: bytes, session: str) -> list[str]:
    """Those of every tenant that has used this name for a session."""
    start = link_key(salt, session, "")
    rows = db.execute("SELECT key FROM states WHERE key > ? AND key < ?", (start, start + b"\xff"))
    return [bytes(key).removeprefix(start).decode() for (key,) in rows]
