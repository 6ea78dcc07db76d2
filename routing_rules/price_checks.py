"""Warnings for prices in the wrong unit, or the wrong way round."""

import itertools
from collections.abc import Iterator

from routing_rules.catalogue import Catalogue, bundled_prices, dated_ids
from routing_rules.errors import Finding, KeyPath, quote
from routing_rules.fields import RawSettings
from routing_rules.models import Prices
from routing_rules.schema import Rules
from routing_rules.vocabulary import TIERS

# In dollars per million tokens, and below anything that a provider charges.
_LEAST = {"input": 0.005, "output": 0.005}
_LEAST_FOR_CACHE = 0.0005
_DEEPEST_DISCOUNT = 500
_CHEAPER_FIRST = (
    ("input", "output"),
    ("cache_read", "input"),
    ("cache_read", "cache_write_5m"),
    ("cache_read", "cache_write_1h"),
    ("cache_write_5m", "cache_write_1h"),
)


def odd_prices(rules: Rules, catalogue: Catalogue, written: RawSettings) -> Iterator[Finding]:
    """`written` is `models` as in the files, without what is inferred or copied."""
    findings = [each for name in written for each in _of_model(name, written[name], rules)]
    # A wrong price also puts its tier out of order, which is no news.
    yield from findings or _dearer_tiers(rules, catalogue, written)


def _of_model(name: str, written: RawSettings, rules: Rules) -> Iterator[Finding]:
    entry = rules.models[dated_ids().get(name, name)]
    for section, prices in (("prices", entry.prices), ("long_context", entry.long_context)):
        if prices and (given := written.get(section)):
            listed = bundled_prices(name)
            faults = itertools.chain(
                _wrong_units(given, listed), _inversions(given, prices.per_token())
            )
            for (key,), problem, fix in itertools.islice(faults, 1):
                yield ("models", name, section, key), f"for {quote(name)}, {problem}", fix


def _wrong_units(given: RawSettings, listed: Prices | None) -> Iterator[Finding]:
    for key in Prices.__struct_fields__:
        usual = getattr(listed, key) * 1e6 if listed else 0.0
        least = max(_LEAST.get(key, _LEAST_FOR_CACHE), usual / _DEEPEST_DISCOUNT)
        if 0 < (price := given.get(key) or 0) < least:
            is_per_token = price < (usual / 30_000 if usual else least / 100)
            unit, factor = ("token", 1e6) if is_per_token else ("thousand tokens", 1e3)
            fix = f"give dollars per million tokens, which would be {price * factor:g}"
            yield (key,), f"`{key}: {price:g}` looks like a price per {unit}", fix


def _inversions(given: RawSettings, prices: Prices) -> Iterator[Finding]:
    for low, high in _CHEAPER_FIRST:
        cheap, dear = getattr(prices, low) * 1e6, getattr(prices, high) * 1e6
        if cheap > dear:
            problem = f"`{low}` (${cheap:g}) is above `{high}` (${dear:g}), which looks inverted"
            both = low in given and high in given
            fix = "check whether they are swapped" if both else "give both prices"
            yield (low if low in given else high,), problem, fix


def _dearer_tiers(rules: Rules, catalogue: Catalogue, written: RawSettings) -> Iterator[Finding]:
    for lower, higher in itertools.pairwise(TIERS):
        weak, strong = catalogue.get(rules.tiers[lower]), catalogue.get(rules.tiers[higher])
        # Models that are out of order by rank have their own warning.
        if not weak or not strong or (weak.rank or 0) > (strong.rank or 0):
            continue
        if weak.prices.input + weak.prices.output > strong.prices.input + strong.prices.output:
            priced = [model.id for model in (weak, strong) if "prices" in written.get(model.id, {})]
            blamed = lower if bundled_prices(strong.id) else higher
            path: KeyPath = ("models", priced[0], "prices") if priced else ("tiers", blamed)
            problem = (
                f"the {lower} tier ({quote(weak.id)}) costs more than"
                f" the {higher} tier ({quote(strong.id)}), which looks inverted"
            )
            yield path, problem, "check the two models and their prices"
