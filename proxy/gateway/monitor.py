"""Events that an operator should see and that are not ledger records."""

from typing import Protocol

from proxy.ledger.record import CooldownCause


class Monitor(Protocol):
    """A receiver of those events, such as the metrics."""

    def passed_through(self, status: int) -> None: ...

    def storage_failed(self) -> None: ...

    def lever_rested(self, lever: str, cause: CooldownCause) -> None: ...


class Unmonitored:
    """A monitor that ignores them."""

    def passed_through(self, status: int) -> None:
        pass

    def storage_failed(self) -> None:
        pass

    def lever_rested(self, lever: str, cause: CooldownCause) -> None:
        pass
