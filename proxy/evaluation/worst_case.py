"""The most that one call can cost, known before it is sent."""

import re

from routing_rules.catalogue import Catalogue, Model

_HIDDEN_TOKENS = 1000
"""What the provider adds to a prompt, such as its instructions for using tools."""
_TOKENS_PER_ITEM = 5000
"""For an image, or the hidden definition of one of Anthropic's own tools."""
_ITEM = re.compile(rb'"type"\s*:\s*"(?:image|\w+_\d{8})"')
_IMAGE_DATA = re.compile(rb'"image/\w+"\s*,\s*"data"\s*:\s*"[^"]*"')
_DOCUMENT = re.compile(rb'"type"\s*:\s*"document"')
_NOT_PLAIN_TEXT = re.compile(rb'"type"\s*:\s*"(?:base64|url|file)"')
_FAST = re.compile(rb'"speed"\s*:\s*"fast"')


def most_usd(
    body: bytes, max_tokens: int, model: Model, catalogue: Catalogue, prompt_tokens: int = 0
) -> float:
    """The whole prompt at the dearest rate that could apply, and a full answer."""
    tokens = min((prompt_tokens or _most_tokens(body, model)) + _HIDDEN_TOKENS, model.window)
    prices = model.prices_at(tokens)
    rate = prices.cache_write_1h if b'"1h"' in body else prices.cache_write_5m
    usd = tokens * max(rate, prices.input) + max_tokens * prices.output
    # A workspace can choose the region for all its requests.
    usd *= catalogue.geo_multiplier("us")
    return usd * model.fast_multiplier if _FAST.search(body) else usd


def _most_tokens(body: bytes, model: Model) -> int:
    """A token for every byte."""
    if _DOCUMENT.search(body) and _NOT_PLAIN_TEXT.search(body):
        return model.window
    return len(_IMAGE_DATA.sub(b"", body)) + _TOKENS_PER_ITEM * len(_ITEM.findall(body))
