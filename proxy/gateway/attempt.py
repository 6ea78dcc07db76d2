"""One upstream call, which is booked exactly once however it ends."""

import logging
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from proxy.accounting.account import CallAccount
from proxy.accounting.context.advice import advice_header
from proxy.delivery import Delivered, Delivery, UndeliveredError
from proxy.gateway.reply import MeteredStream, read_whole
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
from proxy.ledger.record import Outcome
from proxy.prompt.clients import CONTROL_PREFIX

log = logging.getLogger(__name__)


def without_controls(headers: Headers) -> Headers:
    return Headers(
        (name, value)
        for name, value in headers.items()
        if not name.lower().startswith(CONTROL_PREFIX)
    )


def unreachable(error: TransportError) -> WholeResponse:
    return error_response(502, "api_error", f"upstream did not answer: {error}")


class Call:
    """After `start`, the caller must either `deliver` or `discard` it."""

    def __init__(
        self,
        account: CallAccount,
        clock: Clock,
        on_sending: Callable[[CallAccount], Awaitable[None]],
        on_closed: Callable[[], Awaitable[None]],
        on_begun: Callable[[], None] = lambda: None,
    ) -> None:
        self.account = account
        self.status = 0
        self.error_text = b""
        self.is_overloaded = False
        self.delivery: Delivery | None = None
        self._clock = clock
        self._on_sending = on_sending
        self._on_closed = on_closed
        self._on_begun = on_begun
        self._is_closed = False
        self._response: Response = error_response(502, "api_error", "the call was not made")

    async def start(
        self, upstream: Transport, request: Request, model_name: str | None, peek: bool = False
    ) -> None:
        """With `peek`, waits to see whether a stream's first event is an overload."""
        try:
            await self._on_sending(self.account)
            self._response = response = await upstream.send(request)
            self.status = response.status
            if isinstance(response, Delivered):
                self._note(response.delivery)
            receipt = self.account.receipt
            if response.status == 200 and response.is_event_stream:
                stream = MeteredStream(
                    response, receipt, model_name, self._begin, self._stream_ended
                )
                self._response = stream
                self.is_overloaded = peek and await stream.opens_overloaded()
                return
            body = await response.read()
            if response.status == 200:
                body = read_whole(body, receipt, model_name)
                if receipt.opening is not None:
                    self._begin()
            else:
                self.error_text = body
                self.is_overloaded = response.status in (429, 503, 529)
            self._response = WholeResponse(response.status, response.headers, body)
        except TransportError as error:
            if isinstance(error, UndeliveredError):
                self._note(error.delivery)
            self._response = unreachable(error)
        except BaseException:
            await self.abandon()
            raise

    @property
    def succeeded(self) -> bool:
        return self._response.status == 200 and not self.is_overloaded

    async def deliver(self) -> Response:
        response, record = self._response, self.account.record
        if not isinstance(response, MeteredStream):
            was_cut = self.status == 200 and response.status != 200
            await self._close("incomplete" if was_cut else "ok" if self.succeeded else "error")
        described = {"id": record.id, "model": record.model, "rule": record.rule}
        described |= {"class": record.task_class, "conversation": record.conversation}
        described["recovery"] = "drop_block" if record.dropped_thinking else ""
        described["upstream"] = self.delivery.upstream.provider if self.delivery else ""
        for name, value in described.items():
            if value:
                response.headers[CONTROL_PREFIX + name] = quote(value, " :/@", errors="replace")
        if self.account.advice:
            response.headers[CONTROL_PREFIX + "advice"] = advice_header(self.account.advice)
        return response

    async def discard(self) -> None:
        """Another call takes this one's place."""
        self.status = 529 if self.status == 200 else self.status
        self.account.record.trims = ()  # That call books them, if it carries them.
        await self._close("retried")
        await self._response.aclose()

    async def abandon(self) -> None:
        """The client has left."""
        await self._response.aclose()
        await self._close("incomplete" if self.status in (0, 200) else "error")

    def _note(self, delivery: Delivery) -> None:
        self.delivery = delivery
        self.account.served_by(delivery)

    def _begin(self) -> None:
        try:
            self.account.begin(self._clock())
        except Exception:
            log.exception("call %s is booked without a baseline", self.account.record.id)
        self._on_begun()

    async def _stream_ended(self, completed: bool) -> None:
        await self._close("ok" if completed else "incomplete")

    async def _close(self, outcome: Outcome) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.account.close(outcome, self.status, self._clock())
        except Exception:
            log.exception("call %s is booked without its savings", self.account.record.id)
        await self._on_closed()
