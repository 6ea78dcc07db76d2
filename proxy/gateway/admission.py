"""The interface by which budgets and gates stop a request. `proxy.server.budgets` implements it."""

from collections.abc import Sequence

import msgspec

from proxy.accounting.keepalive import KeepaliveTarget
from proxy.http import Headers, Response, WholeResponse
from proxy.ledger.record import CallRecord
from proxy.planning.context import Ceiling, RequestContext
from proxy.prompt.clients import Caller


class NotAdmittedError(Exception):
    """The gateway answers a request itself, with this response."""

    def __init__(self, response: Response) -> None:
        super().__init__(response.status)
        self.response = response


def thread_not_found() -> WholeResponse:
    """The provider's own answer, on which a client sends its whole history as a new thread."""
    error = {
        "type": "not_found_error",
        "message": "tokenthrift: this thread cannot be continued; send its history as a new one",
        "details": {"error_code": "thread_not_found"},
    }
    body = msgspec.json.encode({"type": "error", "error": error})
    return WholeResponse(404, Headers({"content-type": "application/json"}), body)


class Reservation:
    """One request's share of a budget, until it is booked. This one has no limit."""

    async def admit(self, context: RequestContext) -> Ceiling | None:
        """Raises `NotAdmittedError`."""
        return None

    async def admit_unread(self, body: bytes) -> None:
        """For a request that has no plan. Does nothing if it has been admitted already."""

    async def admit_keepalive(self, target: KeepaliveTarget) -> bool:
        return True

    async def admit_own_call(self, conversation: str, most_usd: float) -> bool:
        return True

    async def admit_batch(self) -> None:
        """Raises `NotAdmittedError`. Nothing is reserved, since a batch is passed on unread."""

    async def open_meters(self, conversation: str) -> None:
        """Call it before booking calls that were never admitted, and `charge` after."""

    def charge(self, conversation: str, records: Sequence[CallRecord]) -> None:
        """Counts what has been spent already, whatever room is left."""

    def annotate(self, response: Response) -> Response:
        return response

    def settle(self, record: CallRecord) -> None:
        """Call it for each upstream call, before its record is booked."""

    def release(self) -> None:
        """No more calls will be made. Settling the last one does this too."""


class Admission:
    """The check on who may send a request, and spend what. This one admits everybody."""

    def identify(self, caller: Caller) -> Caller:
        """Adds what the gateway knows of the caller, and the headers cannot say."""
        return caller

    def reservation(self, caller: Caller) -> Reservation:
        return Reservation()
