"""Events that an operator should see and that are not ledger records."""

from typing import Literal, Protocol

from proxy.ledger.record import Lever


class Monitor(Protocol):
    def passed_through(self, status: int) -> None: ...

    def storage_failed(self) -> None: ...

    def lever_rested(self, lever: Lever, cause: Literal["refusal", "loss"]) -> None: ...


class Unmonitored:
    def passed_through(self, status: int) -> None:
        pass

    def storage_failed(self) -> None:
        pass

    def lever_rested(self, lever: Lever, cause: Literal["refusal", "loss"]) -> None:
        pass
