"""Carries blocks that OpenAI's dialects have no place for, such as thinking, through a client.

Claude accepts a thinking block only after exactly the prompt that produced it, and clients edit,
merge and drop history freely. So a sealed block holds a fingerprint of all that came before it,
and goes back upstream only where the translated request has the same fingerprint.
"""

import base64
from dataclasses import dataclass

import xxhash

from proxy import exact
from proxy.exact import Json

FORMAT = "tokenthrift-v1"


class Fingerprint:
    """A running hash of a prompt, block by block."""

    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()

    def add(self, role: str, block: Json) -> None:
        if "cache_control" in block:
            block = {name: value for name, value in block.items() if name != "cache_control"}
        self._hash.update(role.encode())
        self._hash.update(exact.encode(block))

    def digest(self) -> bytes:
        return self._hash.digest()


@dataclass(frozen=True, slots=True)
class Sealed:
    blocks: list[Json]
    characters_before: int
    calls_before: int
    """Its place in the reply, for Chat Completions, which keeps text and calls apart."""
    payload: str
    check: str

    def fits(self, prefix: Fingerprint) -> bool:
        return self.check == _check(prefix.digest(), self.payload)


def _check(prefix: bytes, payload: str) -> str:
    # Covers the payload too, so that a damaged one is left out like a misplaced one.
    return xxhash.xxh3_128_hexdigest(prefix + payload.encode())


def seal(prefix: bytes, blocks: list[Json], characters_before: int, calls_before: int) -> str:
    document = exact.encode([characters_before, calls_before, blocks])
    payload = base64.urlsafe_b64encode(document).decode()
    return f"{FORMAT}.{_check(prefix, payload)}.{payload}"


def unseal(token: object) -> Sealed | None:
    """None for anything that is not ours, such as another provider's reasoning."""
    if not isinstance(token, str) or not token.startswith(f"{FORMAT}."):
        return None
    try:
        _, check, payload = token.split(".")
        document = exact.decode(base64.urlsafe_b64decode(payload))
    except ValueError:
        return None
    match document:
        case [int(characters), int(calls), list(blocks)]:
            if all(isinstance(block, dict) for block in blocks):
                return Sealed(blocks, characters, calls, payload, check)
    return None
