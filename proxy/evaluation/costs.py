"""What an answer would cost in service, where its model's cache is warm."""

from typing import NamedTuple

from proxy.evaluation.answers import Answer
from proxy.ledger.record import Usage
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from routing_rules.catalogue import Catalogue, Model


class CacheShares(NamedTuple):
    """The shares of a prompt that are read from the cache and written to it, in service."""

    read: float = 0.0
    write_5m: float = 0.0
    write_1h: float = 0.0

    @classmethod
    def reported(cls, served: Usage) -> "CacheShares":
        """From the usage of the call that really served the request."""
        parts = (served.cache_read, served.cache_write_5m, served.cache_write_1h)
        return cls(*(tokens / max(served.prompt, 1) for tokens in parts))

    @classmethod
    def estimated(cls, prompt: Prompt, shares_head: bool) -> "CacheShares":
        """For a request that was never served. `shares_head`: others have its tools and system."""
        last_read = prompt.starts[FIRST_MESSAGE] - 1 if shares_head else -1
        last_written = max((marker.block for marker in prompt.client_markers), default=-1)
        if prompt.answers:
            last_read, last_written = prompt.previous_end, len(prompt.blocks) - 1
        read, cached = (
            prompt.sizes[block] / max(prompt.tokens, 1) if block >= 0 else 0.0
            for block in (last_read, max(last_read, last_written))
        )
        written = cached - read
        return cls(read, 0.0, written) if prompt.caches_for_an_hour else cls(read, written)

    def on(self, model: Model, tokens: int) -> Usage:
        """A prompt of so many tokens. A prefix under the model's minimum is not cached."""
        read, short, long = (int(share * tokens) for share in self)
        if read + short + long < model.min_cacheable:
            return Usage(input=tokens)
        if read < model.min_cacheable:
            read, short, long = (0, short, long + read) if long else (0, short + read, 0)
        return Usage(tokens - read - short - long, read, short, long)


def usd_in_service(
    answer: Answer, model: Model, shares: CacheShares, catalogue: Catalogue
) -> float:
    """The answer's own token counts, thinking included, with its prompt cached as in service.

    Price the requested model's answer in the same way, so that neither gains from a warmer cache.
    """
    receipt = answer.receipt
    tokens = receipt.opening.prompt if receipt.opening else 0
    return receipt.usd(catalogue, model, shares.on(model, tokens))
