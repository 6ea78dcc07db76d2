"""A call's value for each grouping, and the filters that choose calls by those values."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Self

from msgspec import Struct

from proxy.ledger.period import HOUR, timestamp
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import GROUPINGS, TIME_GROUPINGS

BILLINGS = ("api", "subscription")
"""By `CallRecord.subscription`."""

FIELDS: dict[str, Callable[[CallRecord], str]] = {
    "kind": attrgetter("kind"),
    "outcome": attrgetter("outcome"),
    "billing": lambda call: BILLINGS[call.subscription],
    **{
        name: attrgetter("task_class" if name == "class" else name)
        for name in GROUPINGS
        if name not in TIME_GROUPINGS
    },
}
"""What a filter can name."""

VALUE_OF = FIELDS | {
    "day": lambda call: timestamp(call.at // HOUR * HOUR)[:10],
    "hour": lambda call: timestamp(call.at // HOUR * HOUR),
}


class Filter(Struct, frozen=True):
    """The calls that have, in each field that is named, one of the values given for it."""

    values: dict[str, list[str]] = {}

    @classmethod
    def parse(cls, conditions: Iterable[str]) -> Self:
        """Reads conditions such as `project=shop`. Raises ValueError."""
        values: dict[str, list[str]] = {}
        for condition in conditions:
            written, equals, value = condition.partition("=")
            name = written.strip().lower()
            if name in TIME_GROUPINGS:
                raise ValueError(f"cannot filter by {name}: use --since and --until")
            if not equals or name not in FIELDS:
                raise ValueError(
                    f"cannot read {condition!r}. Write FIELD=VALUE, where FIELD is one of"
                    f" {', '.join(FIELDS)}"
                )
            values.setdefault(name, []).append(value.strip())
        return cls(values)

    def matches(self, call: CallRecord) -> bool:
        return all(FIELDS[name](call) in values for name, values in self.values.items())

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        conditions = (
            f"{name} is {' or '.join(value or '(none)' for value in values)}"
            for name, values in self.values.items()
        )
        return ", and ".join(conditions)
