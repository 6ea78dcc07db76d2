"""Ways to make the simulator bill recorded traffic as the real provider did."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from proxy.simulator.blocks import BlockReader, digest
from proxy.simulator.signatures import UNBOUND, Seal, sign
from proxy.simulator.wire import Refusal, decode, encode


class Adjustment(NamedTuple):
    """How one request is billed, where a recording knows better than the simulator."""

    scale: float = 1.0
    """Billed tokens for each one that the simulator counts."""
    cache_read: Callable[[int], int] = lambda tokens: tokens
    """From the billed tokens that the simulated cache holds, those that are read."""


class TokenCounter:
    """The simulator's count for one block or tool in JSON. What it would refuse counts as 0."""

    def __init__(self, tokens_per_o200k: float) -> None:
        self._reader = BlockReader(tokens_per_o200k)

    def in_content(self, block: bytes) -> int:
        with suppress(Refusal):
            return sum(part.tokens for part in self._reader.content([decode(block)], "user", ""))
        return 0

    def in_tool(self, tool: bytes) -> int:
        with suppress(Refusal):
            read = self._reader.tool(decode(tool), "")
            return read.tokens if read.markable else 0
        return 0


def hidden_thinking(model: str, tokens: int) -> bytes:
    """A thinking block by a model, which is valid after any prefix."""
    seal = Seal(model, digest(""), UNBOUND, b"", 0, digest(""), tokens)
    return encode({"type": "thinking", "thinking": "", "signature": sign(seal)})
