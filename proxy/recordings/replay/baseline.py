"""What recorded traffic costs with no gateway: as billed, as replayed, and with free changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from proxy.accounting.receipt import Receipt
from proxy.ledger.record import LEVERS, CallRecord, MissCause
from proxy.planning.lifetime import write_price
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.recordings.replay.models import CURRENT, list_prices_of
from proxy.recordings.replay.recording import CallKind, Recording, Turn
from proxy.recordings.replay.runner import Client, Result, Setup, replay_together
from routing_rules.catalogue import Catalogue, Model


@dataclass(slots=True)
class CostTotal:
    calls: int = 0
    tokens: int = 0
    usd: float = 0.0


@dataclass(slots=True)
class Recorded:
    """What the recordings say of their own bill, at today's list prices."""

    catalogue: Catalogue = field(default_factory=Catalogue)
    usd_by_source: dict[str, float] = field(default_factory=dict)
    unpriced: int = 0
    """Logged requests with no recorded cost on a Claude model."""
    relayed: int = 0
    fast_at_usual_price: int = 0
    placeholder_outputs: int = 0
    misses: dict[MissCause, CostTotal] = field(default_factory=dict)
    assumed: dict[tuple[int, int], CallKind] = field(default_factory=dict)
    """By the `id` of a recording, and a request's place in it."""

    @property
    def usd(self) -> float | None:
        return sum(self.usd_by_source.values()) if self.usd_by_source else None

    def add(self, turn: Turn) -> None:
        exchange, source = turn.exchange, turn.recording.source
        self.relayed += exchange.is_relayed and not exchange.is_assumed
        if exchange.is_assumed:
            self.assumed[id(turn.recording), turn.number] = exchange.kind
            return
        model, billed = list_prices_of(exchange.model), exchange.billed
        if model is None or billed is None or billed.input_tokens is None:
            self.unpriced += 1
            return
        usd = _usd(msgspec.to_builtins(billed), self.catalogue, model)
        self.usd_by_source[source] = self.usd_by_source.get(source, 0.0) + usd
        self.fast_at_usual_price += billed.speed == "fast" and model.fast_multiplier == 1
        self.placeholder_outputs += exchange.answer.is_estimated
        if (miss := exchange.miss) and exchange.usage:
            prices = model.prices_at(exchange.usage.prompt)
            write = write_price(prices, ONE_HOUR if exchange.client_cache == "1h" else FIVE_MINUTES)
            speed = model.fast_multiplier if billed.speed == "fast" else 1
            tally = self.misses.setdefault(miss.cause, CostTotal())
            tally.calls, tally.tokens = tally.calls + 1, tally.tokens + miss.tokens
            tally.usd += miss.tokens * (write - prices.cache_read) * speed


@dataclass(frozen=True, slots=True)
class DirectCosts:
    direct: Result
    recorded: Recorded
    alternatives: dict[str, float]
    """The bill with one setting of the client's changed."""

    @classmethod
    def of(cls, results: Sequence[Result], recorded: Recorded) -> Self:
        """From the results of `direct_setups`."""
        direct, hour, sonnet = results
        bills = {"one_hour_ttl": hour.billed_usd, "always_sonnet": sonnet.billed_usd}
        return cls(direct, recorded, bills)

    @property
    def assumed(self) -> dict[CallKind, CostTotal]:
        """The calls that were not logged, and their part of the direct bill."""
        tallies: dict[CallKind, CostTotal] = {}
        for played in self.direct.played:
            for call in played.calls:
                if kind := self.recorded.assumed.get((id(played.recording), call.request)):
                    tally = tallies.setdefault(kind, CostTotal())
                    tally.calls, tally.tokens = tally.calls + 1, tally.tokens + call.usage.prompt
                    tally.usd += call.usd
        return tallies

    def apply_to(self, result: Result, catalogue: Catalogue) -> None:
        """Puts the direct run's bill in place of the ledger's estimate of it.

        A request that was refused directly has no baseline, and so counts in no column.
        """
        result.refused += [each for each in self.direct.refused if each not in result.refused]
        for played, direct in zip(result.played, self.direct.played, strict=True):
            for call in direct.calls:
                record, model = played.answers.get(call.request), catalogue.get(call.model)
                if record and model and call.reported:
                    _set_baseline(record, _usd(call.reported, catalogue, model))
                elif record and record.outcome == "ok" and not call.reported:
                    played.records.remove(record)
                    served = ("request", call.request)
                    played.calls[:] = [c for c in played.calls if (c.kind, c.request) != served]


def direct_setups(client: Client) -> list[Setup]:
    """The client with no gateway: as it is, and with each free change."""
    changed = replace(client, cache="1h"), replace(client, at_most=CURRENT["sonnet"])
    return [Setup(None, each) for each in (client, *changed)]


async def measure(recordings: Sequence[Recording], client: Client) -> DirectCosts:
    recorded = Recorded()
    results = await replay_together(recordings, direct_setups(client), recorded.add)
    return DirectCosts.of(results, recorded)


def _usd(usage: dict[str, Any], catalogue: Catalogue, model: Model) -> float:
    receipt = Receipt()
    receipt.read_message({"usage": usage})
    return receipt.usd(catalogue, model)


def _set_baseline(record: CallRecord, usd: float) -> None:
    """The ledger's error goes to the last lever that it saw at work, so the parts still sum."""
    if record.reread_usd:
        # These repeats were recorded with no trim to cause them.
        record.savings["trimming"] += record.reread_usd
        record.baseline_usd, record.reread_usd = record.baseline_usd + record.reread_usd, 0.0
    if error := usd - record.baseline_usd:
        used = (lever for lever in reversed(LEVERS) if record.savings.get(lever))
        lever = next(used, "cache_lifetime")
        record.savings[lever] = record.savings.get(lever, 0.0) + error
        record.baseline_usd = usd
