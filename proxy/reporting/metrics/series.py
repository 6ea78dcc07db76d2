"""Prometheus counters that exist from start-up, never fall, and have bounded labels."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from routing_rules.errors import printable

NONE, OTHER = "none", "other"
MAX_LABEL_LENGTH = 100


class Tally(Collector):
    """A counter whose series exist before they are used. It only ever rises.

    prometheus-client's own `Counter` has an object and a lock for each series, and is much slower.
    """

    def __init__(
        self, registry: CollectorRegistry, name: str, meaning: str, **labels: Iterable[str]
    ) -> None:
        self._name, self._meaning, self._labels = f"tokenthrift_{name}", meaning, list(labels)
        self._series = dict.fromkeys(product(*labels.values()), 0.0)
        registry.register(self)

    def add(self, amount: float, *values: str) -> None:
        self._series[values] = self._series.get(values, 0.0) + (amount if amount > 0 else 0.0)

    def remove(self, *values: str) -> None:
        self._series.pop(values, None)

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for values, total in self._series.copy().items():
            family.add_metric(values, total)
        yield family


class SignedDollars(NamedTuple):
    """Dollars that go either way, as two counters."""

    gains: Tally
    losses: Tally

    def add(self, usd: float, *values: str) -> None:
        # Both series must exist, or a query for their difference finds nothing.
        self.gains.add(max(usd, 0.0), *values)
        self.losses.add(max(-usd, 0.0), *values)


class Registry(CollectorRegistry):
    """A Prometheus registry that makes its own metrics, under the gateway's prefix."""

    def tally(self, name: str, meaning: str, **labels: Iterable[str]) -> Tally:
        return Tally(self, name, meaning, **labels)

    def signed(self, name: str, meaning: str, **labels: Iterable[str]) -> SignedDollars:
        gains = self.tally(f"{name}_gains_usd", f"{meaning}: gains.", **labels)
        losses = self.tally(f"{name}_losses_usd", f"{meaning}: losses.", **labels)
        return SignedDollars(gains, losses)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"tokenthrift_{name}", meaning, labels, registry=self)

    def histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"tokenthrift_{name}", meaning, buckets=buckets, registry=self)


class Names:
    """A label's values: those declared, then up to `room` more as they come, then `other`."""

    def __init__(self, declared: Iterable[str], room: int = 0) -> None:
        self._labels = {"": NONE, OTHER: OTHER}
        self._room = room
        for name in declared:
            self.declare(name)

    @property
    def labels(self) -> list[str]:
        return list(self._labels.values())

    def declare(self, name: str) -> str:
        name = name[:MAX_LABEL_LENGTH]
        return self._labels.setdefault(name, printable(name))

    def __getitem__(self, name: str) -> str:
        if label := self._labels.get(name[:MAX_LABEL_LENGTH]):
            return label
        if not self._room:
            return OTHER
        self._room -= 1
        return self.declare(name)
