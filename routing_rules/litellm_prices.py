"""Prices for models outside the catalogue, from the price list that litellm ships."""

import functools
import re
from typing import Any, NamedTuple

import msgspec

from routing_rules.litellm_files import read_table
from routing_rules.models import Model, Prices

_FILE_NAME = "model_prices_and_context_window_backup.json"
_STEP = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_LIMITS = {
    "window": "max_input_tokens",
    "max_output": "max_output_tokens",
    "min_cacheable": "prompt_cache_min_tokens",
}


class _Listing(NamedTuple):
    prices: Prices
    long_context: tuple[tuple[int, Prices], ...]
    limits: tuple[tuple[str, int], ...]


def find(model_id: str) -> Model | None:
    # Asked first, so that the cache never holds a name that a client made up.
    return _model(model_id) if model_id in listings() else None


@functools.lru_cache(maxsize=256)
def _model(model_id: str) -> Model:
    listing = listings()[model_id]
    model = Model(id=model_id, prices=listing.prices, long_context=listing.long_context)
    return msgspec.structs.replace(model, **dict(listing.limits))


@functools.cache
def listings() -> dict[str, _Listing]:
    """The few numbers that we use of each text model. Models that cost the same share a row."""
    rows: dict[_Listing, _Listing] = {}
    found = {}
    for model_id, raw in read_table(_FILE_NAME).items():
        try:
            listing = _listing(msgspec.json.decode(raw, type=dict[str, Any]))
        except (KeyError, IndexError, TypeError, ValueError):
            continue  # not priced by the token
        if listing is not None:
            found[model_id] = rows.setdefault(listing, listing)
    return found


def _listing(entry: dict[str, Any]) -> _Listing | None:
    if entry.get("mode") not in ("chat", "responses"):
        return None
    steps = {int(tier["range"][0]): _prices(tier) for tier in entry.get("tiered_pricing", ())}
    for key in entry:
        if step := _STEP.fullmatch(key):
            suffix = step[1]
            long_prices = {
                k.removesuffix(suffix): v for k, v in entry.items() if k.endswith(suffix)
            }
            steps[int(step[2]) * 1000] = _prices(entry | long_prices)
    prices = steps.pop(0, None) or _prices(entry)
    limits = tuple((ours, int(entry[key])) for ours, key in _LIMITS.items() if entry.get(key))
    return _Listing(prices, tuple(sorted(steps.items(), reverse=True)), limits)


def _prices(entry: dict[str, Any]) -> Prices:
    """An entry's prices. With no cache price listed, cached tokens cost what other input does."""
    uncached = float(entry["input_cost_per_token"])
    write = float(entry.get("cache_creation_input_token_cost") or uncached)
    return Prices(
        input=uncached,
        output=float(entry["output_cost_per_token"]),
        cache_read=float(entry.get("cache_read_input_token_cost", uncached)),
        cache_write_5m=write,
        cache_write_1h=float(entry.get("cache_creation_input_token_cost_above_1hr") or write),
    )
