"""One upstream call and its phases: attempt, response start and completion."""

import logging
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from proxy.accounting.account import CallAccount
from proxy.accounting.context.advice import advice_header
from proxy.delivery import Delivered, Delivery, UndeliveredError, hides_a_reply
from proxy.gateway.admission import Reservation
from proxy.gateway.ledger_writer import LedgerWriter
from proxy.gateway.logins import Logins
from proxy.gateway.reply import MeteredStream, is_empty_refusal, read_whole
from proxy.http import (
    Clock,
    Headers,
    Request,
    Response,
    Transport,
    TransportError,
    WholeResponse,
    error_response,
)
from proxy.ledger.record import Outcome, Usage
from proxy.prompt.clients import CONTROL_PREFIX
from proxy.storage.base import State
from routing_rules.providers import DEFAULT_PROVIDER

log = logging.getLogger(__name__)

_Account = TypeVar("_Account", bound=CallAccount)


def without_controls(headers: Headers) -> Headers:
    return Headers(
        (name, value)
        for name, value in headers.items()
        if not name.lower().startswith(CONTROL_PREFIX)
    )


def unreachable(error: TransportError) -> WholeResponse:
    return error_response(502, "api_error", f"upstream did not answer: {error}")


@dataclass(frozen=True, slots=True)
class MeteredUpstream:
    """The upstream, with the ledger, the clock and the logins that meter each call to it."""

    upstream: Transport
    ledger: LedgerWriter
    clock: Clock
    logins: Logins


class AttemptCallbacks(Generic[_Account]):
    """What the gateway does in an attempt's later phases, besides its account. Here, nothing."""

    def on_response_start(self, attempt: "Attempt[_Account]") -> None:
        """Upstream has reported how the prompt was billed."""

    async def on_completion(self, attempt: "Attempt[_Account]") -> None:
        """The attempt has ended in some way, and is about to be booked."""


class Attempt(Generic[_Account]):
    """One upstream call, which is booked exactly once however it ends.

    After `start`, the caller must `deliver`, `discard` or `abandon` it.
    """

    def __init__(
        self,
        metered: MeteredUpstream,
        callbacks: AttemptCallbacks[_Account],
        request: Request,
        account: _Account,
        reservation: Reservation,
    ) -> None:
        self.request = request
        self.account = account
        self.states: dict[bytes, State] = {}
        """What is to be stored in one commit with its record."""
        self.status = 0
        self.error_text = b""
        self.is_overloaded = self.has_started_response = False
        self.delivery: Delivery | None = None
        self._metered, self._callbacks, self._reservation = metered, callbacks, reservation
        self._is_complete = self._may_lack_usage = False
        self._response: Response = error_response(502, "api_error", "the call was not made")

    async def start(
        self, model_name: str | None = None, peek: bool = False, may_decline: bool = False
    ) -> None:
        """Sends the request. The reply will name `model_name`, if one is given.

        With `peek`, it waits to see whether the reply is an overload. With `may_decline` too,
        it also looks for a refusal with no output.
        """
        try:
            self.account.on_attempt()
            await self._metered.ledger.record_unsettled(self.account)
            self._may_lack_usage = True
            self._response = response = await self._metered.upstream.send(self.request)
            self.status = response.status
            if isinstance(response, Delivered):
                self._set_delivery(response.delivery)
            self._note_login(response)
            receipt = self.account.receipt
            if response.status == 200 and response.is_event_stream:
                self._response = stream = MeteredStream(
                    response, receipt, model_name, self._start_response, self._end_stream
                )
                opening = await stream.peek(may_decline) if peek else "served"
                self.is_overloaded = opening == "overloaded"
                self.account.is_declined = opening == "declined"
                return
            self._may_lack_usage = response.status == 200
            body = await response.read()
            if response.status == 200:
                body = read_whole(body, receipt, model_name)
                self._may_lack_usage = receipt.opening is None
                self.account.is_declined = may_decline and is_empty_refusal(body, receipt)
                if receipt.opening is not None and not self.account.is_declined:
                    self._start_response()
            else:
                self.error_text = body
                self._may_lack_usage = hides_a_reply(response.status, body)
                self.is_overloaded = response.status in (429, 503, 529)
            self._response = WholeResponse(response.status, response.headers, body)
        except TransportError as error:
            if isinstance(error, UndeliveredError):
                self._set_delivery(error.delivery)
            self._may_lack_usage &= error.may_have_billed
            self._response = unreachable(error)
        except BaseException:
            await self.abandon()
            raise

    @property
    def succeeded(self) -> bool:
        return self._response.status == 200 and not (self.is_overloaded or self.account.is_declined)

    async def deliver(self) -> Response:
        """The response for the client. A stream completes the attempt as it ends."""
        response, record = self._response, self.account.record
        if not isinstance(response, MeteredStream):
            was_cut = self.status == 200 and response.status != 200
            await self._complete("incomplete" if was_cut else "ok" if self.succeeded else "error")
        described = {"id": record.id, "model": record.model, "rule": record.rule}
        described |= {"class": record.task_class, "conversation": record.conversation}
        described["workload"] = record.workload
        described["recovery"] = "drop_block" if record.dropped_thinking else ""
        described["upstream"] = self.delivery.upstream.provider if self.delivery else ""
        for name, value in described.items():
            if value:
                response.headers[CONTROL_PREFIX + name] = quote(value, " :/@", errors="replace")
        if self.account.advice:
            response.headers[CONTROL_PREFIX + "advice"] = advice_header(self.account.advice)
        return response

    async def discard(self) -> None:
        """Closes and books an attempt that another is to replace."""
        self.status = 529 if self.status == 200 and self.is_overloaded else self.status
        self.account.record.trims = ()  # That one books them, if it carries them.
        await self._complete("retried")
        await self._response.aclose()

    async def abandon(self) -> None:
        """Closes and books an attempt whose client has left."""
        await self._response.aclose()
        await self._complete("incomplete" if self.status in (0, 200) else "error")

    def _set_delivery(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self.account.served_by(delivery)

    def _note_login(self, response: Response) -> None:
        """Another provider is paid with the gateway's credential, and shows nothing of a login."""
        account, logins = self.account, self._metered.logins
        if self.delivery is None or self.delivery.upstream.provider == DEFAULT_PROVIDER:
            self.states |= logins.note_reply(account, response.status, response.headers)
        else:
            self.states |= logins.note_reply(account, response.status, Headers())
            account.record.subscription = False

    def _start_response(self) -> None:
        try:
            self.account.on_response_start(self._metered.clock())
        except Exception:
            log.exception("call %s is booked without a baseline", self.account.record.id)
        self.has_started_response = True
        self._callbacks.on_response_start(self)

    async def _end_stream(self, is_whole: bool) -> None:
        await self._complete("ok" if is_whole else "incomplete")

    async def _complete(self, outcome: Outcome) -> None:
        if self._is_complete:
            return
        self._is_complete = True
        try:
            self.account.on_completion(outcome, self.status, self._metered.clock())
        except Exception:
            log.exception("call %s is booked without its savings", self.account.record.id)
        self.account.record.unreported_usd = self._unreported_usd()
        # Before anything is awaited, since the client may leave at any time.
        self._reservation.settle(self.account.record)
        await self._callbacks.on_completion(self)
        await self._metered.ledger.book(self.account, self.states)

    def _unreported_usd(self) -> float:
        """An estimate for this reply, and for any that another upstream lost before it."""
        account, delivery, body = self.account, self.delivery, self.request.body
        record, ruleset = account.record, account.ruleset
        stream = self._response if isinstance(self._response, MeteredStream) else None
        calls = [
            (Usage(), ruleset.catalogue.at(failure.upstream))
            for failure in (delivery.failures if delivery else ())
            if failure.may_have_billed
            and not (account.caller.subscription and failure.upstream.provider == DEFAULT_PROVIDER)
        ]
        if stream.may_lack_usage if stream else self._may_lack_usage:
            model = delivery.model if delivery else ruleset.catalogue.get(record.model)
            calls.append((record.usage, model))
        if not calls:
            return 0.0
        expected = account.expected(len(body) if isinstance(body, bytes) else 0)
        expected = expected.ended_after(
            record.duration_seconds, stream.content_bytes if stream else 0
        )
        return sum(expected.usd_beyond(usage, model, ruleset) for usage, model in calls)


AnyAttempt = Attempt[Any]
