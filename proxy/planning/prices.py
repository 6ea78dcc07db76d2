"""The one place where tokens become dollars."""

from proxy.ledger.record import Usage
from routing_rules.catalogue import Model


def usage_usd(model: Model, usage: Usage) -> float:
    prices = model.prices_at(usage.prompt)
    return (
        usage.input * prices.input
        + usage.cache_read * prices.cache_read
        + usage.cache_write_5m * prices.cache_write_5m
        + usage.cache_write_1h * prices.cache_write_1h
        + usage.output * prices.output
    )
