"""Which kind of billing a view shows, and what its figures leave out."""

from dataclasses import dataclass
from typing import Self

from proxy.ledger.period import Period
from proxy.ledger.totals import Selection, Totals
from proxy.ledger.unsettled import Unsettled
from proxy.reporting.page.address import Address
from proxy.storage.books import SqlBooks


@dataclass(frozen=True, slots=True)
class Billing:
    selection: Selection
    totals: Totals
    other: Totals
    """The other kind of billing, which is in none of the view's figures."""
    unsettled: list[Unsettled]
    outstanding_batches: int

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period) -> Self:
        billed, subscribed = (ledger.totals(Selection(period, kind)) for kind in (False, True))
        only_subscribed = bool(subscribed.calls and not billed.calls)
        notional = address.billing == "subscription" if address.billing else only_subscribed
        totals, other = (subscribed, billed) if notional else (billed, subscribed)
        batches = len(ledger.outstanding_batches(period))
        return cls(Selection(period, notional), totals, other, ledger.unsettled(period), batches)
