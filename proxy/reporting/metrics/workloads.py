"""Which workloads have a label of their own."""

from collections import OrderedDict
from collections.abc import Callable

from lru import LRU

from proxy.ledger.period import HOUR
from proxy.ledger.record import CallRecord
from proxy.reporting.metrics.series import MAX_LABEL_LENGTH, NONE, OTHER
from routing_rules.errors import printable

MAX_WORKLOADS = 100
OPEN_TO_ANY = 50
"""The other labels are kept for workloads that recur."""

_REMEMBERED = 10_000


class WorkloadLabels:
    """A bounded set of labels. `on_removed` is told of each that makes way for another."""

    def __init__(self, on_removed: Callable[[str], None]) -> None:
        self._on_removed = on_removed
        self._used_at: OrderedDict[str, float] = OrderedDict()
        """Least recently used first."""
        self._conversations: LRU[int, int] = LRU(_REMEMBERED)
        """For each workload without a label, its first conversation. Both are hashes."""

    def label_for(self, record: CallRecord) -> str:
        label = printable(record.workload[:MAX_LABEL_LENGTH]) or NONE
        if label in (NONE, OTHER):
            return label
        if label not in self._used_at and not self._admits(label, record):
            return OTHER
        self._used_at[label] = record.at
        self._used_at.move_to_end(label)
        return label

    def _admits(self, label: str, record: CallRecord) -> bool:
        if len(self._used_at) < OPEN_TO_ANY:
            return True
        conversation = hash(record.conversation)
        if self._conversations.setdefault(hash(label), conversation) == conversation:
            return False
        if len(self._used_at) >= MAX_WORKLOADS:
            idlest, used_at = next(iter(self._used_at.items()))
            if record.at - used_at < HOUR:
                return False
            del self._used_at[idlest]
            self._on_removed(idlest)
        return True
