"""Thinking signatures. Each holds all that is needed to check it, so it outlives a restart."""

import base64
import hashlib

import msgspec

# Not a secret: the checksum only has to notice damage.
_PERSON = b"simulator.v1"
_CHECKSUM_BYTES = 8

UNBOUND = b""
"""In place of a prefix, for thinking that replay puts back into a recorded conversation."""


class Seal(msgspec.Struct, frozen=True, array_like=True, gc=False):
    model: str
    organization: bytes
    prefix: bytes
    """A hash of everything before the block, thinking aside."""
    previous: bytes
    """The identity of the last valid thinking block before this one, if any."""
    depth: int
    """How many valid thinking blocks came before this one."""
    text: bytes
    tokens: int


def _checksum(payload: bytes) -> bytes:
    return hashlib.blake2b(payload, digest_size=_CHECKSUM_BYTES, person=_PERSON).digest()


def sign(seal: Seal) -> str:
    payload = msgspec.msgpack.encode(seal)
    return base64.b64encode(_checksum(payload) + payload).decode()


def verify(signature: str) -> Seal | None:
    try:
        raw = base64.b64decode(signature, validate=True)
        checksum, payload = raw[:_CHECKSUM_BYTES], raw[_CHECKSUM_BYTES:]
        return (
            msgspec.msgpack.decode(payload, type=Seal) if checksum == _checksum(payload) else None
        )
    except ValueError:
        return None
