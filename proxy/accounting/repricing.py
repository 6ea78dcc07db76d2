"""An unpriced or estimated call's record, at the prices that are known now."""

from msgspec.structs import replace

from proxy.accounting.bills import bill_usd, estimated_as, savings_of
from proxy.ledger.record import SHADOW, Bill, CallRecord, Charge
from proxy.levers.cache_lifetime import CacheLifetime
from routing_rules.catalogue import Catalogue, Model
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.upstreams import Upstream


def repriced(record: CallRecord, catalogue: Catalogue) -> CallRecord:
    """The record itself if it had a price, or if its model still has none."""
    if (record.priced and not record.priced_as) or not (model := _model_of(record, catalogue)):
        return record
    bill = record.bill or Bill((Charge(record.usage),))  # Earlier releases kept only the tokens.
    actual, priced_as = bill_usd(bill, catalogue, model), estimated_as(bill, catalogue, model)
    if record.priced and (actual, priced_as) == (record.actual_usd, record.priced_as):
        return record
    savings = record.savings
    if bill.without:
        savings = savings_of(bill, bill.without, catalogue, model, actual)
    elif record.kind != "request":
        savings = {SHADOW if record.kind == "shadow" else CacheLifetime.name: -actual}
    scale = actual / record.actual_usd if record.actual_usd else 1.0
    return replace(
        record,
        priced=True,
        priced_as=priced_as,
        bill=bill if priced_as else None,
        actual_usd=actual,
        baseline_usd=actual + sum(savings.values()),
        savings=savings,
        miss=record.miss and replace(record.miss, usd=record.miss.usd * scale),
        would_save={preset: usd * scale for preset, usd in record.would_save.items()},
    )


def _model_of(record: CallRecord, catalogue: Catalogue) -> Model | None:
    """With the prices of the provider that answered."""
    named = [each.choice for each in record.decisions if each.topic == "upstream"]
    provider = named[-1] if named else DEFAULT_PROVIDER
    own = [*catalogue.upstreams.of(record.model), catalogue.upstreams.split(record.model)]
    served = next((each for each in own if each.provider == provider), None)
    return catalogue.at(served or Upstream(provider, record.model))
