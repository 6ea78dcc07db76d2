"""What a call's bill comes to at a model's prices."""

from collections.abc import Mapping

from msgspec.structs import astuple

from proxy.ledger.record import Bill, Usage
from proxy.planning.prices import usage_usd
from routing_rules.catalogue import Catalogue, Model


def bill_usd(bill: Bill, catalogue: Catalogue, model: Model, opening: Usage | None = None) -> float:
    """The call's cost on `model`; with `opening`, had its prompt been billed that way."""
    total = 0.0
    for charge in bill.charges:
        name, usage = charge.model, charge.usage
        if not name and opening is not None and bill.opening is not None:
            parts = zip(astuple(usage), astuple(bill.opening), astuple(opening), strict=True)
            usage, opening = Usage(*(max(0, a - b + c) for a, b, c in parts)), None
        total += usage_usd((catalogue.get(name) if name else None) or model, usage)
    if bill.is_fast:
        total *= model.fast_multiplier
    if bill.is_batch:
        total *= catalogue.batch_multiplier
    return total * catalogue.geo_multiplier(bill.geo) + bill.searches * catalogue.web_search_usd


def estimated_as(bill: Bill, catalogue: Catalogue, model: Model) -> str:
    """The model whose prices stood in for those of some charge, or nothing."""
    models = (catalogue.get(c.model) or model if c.model else model for c in bill.charges)
    return next((each.priced_as for each in models if each.priced_as), "")


def savings_of(
    bill: Bill, without: Mapping[str, Usage], catalogue: Catalogue, requested: Model, usd: float
) -> dict[str, float]:
    """What each lever took off the cost, down to `usd`."""
    savings = {}
    for lever, opening in reversed([*without.items()]):
        before = bill_usd(bill, catalogue, requested, opening)
        savings[lever], usd = before - usd, before
    return savings
