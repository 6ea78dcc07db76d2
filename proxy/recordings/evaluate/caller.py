"""Making an evaluation's calls: once each, within the limit in dollars, and with retries."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from aiohttp import ClientConnectorError

from proxy.evaluation.answers import UNAVAILABLE, Answer, read_answer
from proxy.evaluation.judge import verdict_in
from proxy.evaluation.worst_case import most_usd
from proxy.http import Headers, Request, Transport, TransportError
from proxy.plain_json import parse_or_none
from proxy.recordings.capture.credentials import Blanker
from proxy.recordings.evaluate import EvaluationError
from proxy.recordings.evaluate.journal import Journal
from routing_rules.catalogue import Catalogue, Model

_TRIES = 5
_TRIES_WHEN_TOLD_TO_WAIT = 12
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60
_FAILURES_TO_GIVE_UP = 5
"""Calls in a row to one model that got no answer, retries aside."""
_PASSING_TROUBLE = (408, 409, 429)
_LONGEST_MESSAGE = 200


class Stopped(Exception):
    """A call was not made, since the money has run out or the evaluation is stopping."""


class Call(NamedTuple):
    occasion: str
    """Tells apart calls that have the same body, and are each to be made."""
    model: Model
    body: bytes
    max_tokens: int
    headers: Mapping[str, str]
    is_judge: bool = False

    @property
    def label(self) -> str:
        """A judge's trouble is counted apart from its model's."""
        return f"{self.model.id} as judge" if self.is_judge else self.model.id


class _Try(NamedTuple):
    answer: Answer
    problem: str = ""
    may_be_billed: bool = False
    may_pass: bool = False
    retry_after: float | None = None


class Caller:
    def __init__(
        self,
        upstream: Transport,
        key: str,
        journal: Journal,
        catalogue: Catalogue,
        max_usd: float,
        concurrency: int,
    ) -> None:
        self.problems: Counter[str] = Counter()
        """Why calls got no answer."""
        self.unaffordable_usd = 0.0
        """The most that the last call for which there was no money could have cost."""
        self.stopping = asyncio.Event()
        """Once it is set, calls in flight end and no other starts."""
        self.error: EvaluationError | None = None
        self._upstream, self._journal, self._catalogue = upstream, journal, catalogue
        self._max_usd, self._concurrency = max_usd, concurrency
        self._headers = {
            "x-api-key": key,
            "anthropic-version": "2023-06-01",
            "content-type": "application/json",
        }
        self._blank = Blanker(Headers(self._headers), b"")
        self._failures: Counter[str] = Counter()
        self._calls: dict[str, asyncio.Lock] = {}
        self._queue, self._call_ended = asyncio.Lock(), asyncio.Event()
        self._has_answered = False
        self._excess = 1.0
        """How far upstream's usage has gone beyond what a request allows, if it ever has."""

    def is_down(self, model: Model) -> bool:
        return self._failures[model.id] >= _FAILURES_TO_GIVE_UP

    def stop_for(self, error: EvaluationError) -> None:
        self.error = self.error or error
        self.stopping.set()
        self._call_ended.set()

    async def ask(self, call: Call) -> Answer:
        """Raises `Stopped`, or `EvaluationError` if no call could succeed."""
        name = blake2b(call.occasion.encode() + call.body, digest_size=16).hexdigest()
        async with self._calls.setdefault(name, asyncio.Lock()):
            if name in self._journal.answers:
                return self._journal.answers[name]
            if self._failures[call.label] >= _FAILURES_TO_GIVE_UP:
                return UNAVAILABLE
            return await self._with_retries(name, call)

    async def _with_retries(self, name: str, call: Call) -> Answer:
        for tries in range(1, _TRIES_WHEN_TOLD_TO_WAIT + 1):
            result = await self._booked(name, call)
            is_last = tries >= (_TRIES if result.retry_after is None else _TRIES_WHEN_TOLD_TO_WAIT)
            if is_last or not result.may_pass:
                break
            wait = result.retry_after
            await asyncio.sleep(_FIRST_WAIT_SECONDS * 2 ** (tries - 1) if wait is None else wait)
        if result.problem:
            self.problems[f"{call.label}: {result.problem}"] += 1
        if result.answer.status == "unavailable" or (call.is_judge and result.problem):
            self._failures[call.label] += 1
        elif self._failures[call.label] < _FAILURES_TO_GIVE_UP:
            self._failures[call.label] = 0
        return result.answer

    async def _booked(self, name: str, call: Call) -> _Try:
        """One try, with its most set aside beforehand and its cost noted afterwards."""
        most = most_usd(call.body, call.max_tokens, call.model, self._catalogue)
        await self._start(name, most)
        try:
            result = await self._sent(call)
        except EvaluationError:
            self._journal.end(name, 0.0, None)
            raise
        is_answered = result.may_be_billed and result.answer.status != "unavailable"
        usd = result.answer.receipt.usd(self._catalogue, call.model)
        self._excess = max(self._excess, usd / most if most else 1.0)
        if result.may_be_billed and not (is_answered and result.answer.usage):
            usd = most * self._excess
        self._journal.end(name, usd, result.answer if is_answered else None)
        self._has_answered |= is_answered
        self._call_ended.set()
        return result

    async def _start(self, name: str, most: float) -> None:
        """Waits for a turn. Until upstream has shown how it bills, calls go one at a time."""
        journal = self._journal
        async with self._queue:
            while not self.stopping.is_set():
                fits = journal.most_usd + most * self._excess <= self._max_usd
                if fits and journal.in_flight < (self._concurrency if self._has_answered else 1):
                    journal.start(name, most * self._excess)
                    return
                if not journal.in_flight:
                    self.unaffordable_usd = most * self._excess
                    break
                self._call_ended.clear()
                await self._call_ended.wait()
        raise Stopped

    async def _sent(self, call: Call) -> _Try:
        headers = Headers({**self._headers, **call.headers})
        try:
            response = await self._upstream.send(
                Request("POST", "/v1/messages", headers, call.body)
            )
            reply = self._blank(await response.read())
        except TransportError as error:
            was_sent = not isinstance(error.__cause__, ClientConnectorError)
            if not (was_sent or self._has_answered):
                raise EvaluationError(f"cannot reach upstream: {error}") from None
            return _Try(UNAVAILABLE, str(error), may_be_billed=was_sent, may_pass=True)
        status = response.status
        answer = read_answer(status, reply, response.is_event_stream)
        if status == 200 and answer.status != "unavailable":
            has_no_verdict = call.is_judge and verdict_in(answer) is None
            return _Try(answer, "it gave no verdict" if has_no_verdict else "", may_be_billed=True)
        if status == 200:
            is_cut = response.is_event_stream
            problem = "its stream ended early" if is_cut else "its reply is no finished message"
            return _Try(answer, problem, bool(answer.usage) or not is_cut, may_pass=is_cut)
        problem = f"{status} {_message(reply)}"
        if status in (401, 402) or (status == 400 and answer.status == "unavailable"):
            raise EvaluationError(f"upstream refused ANTHROPIC_API_KEY: {problem}")
        may_pass = status in _PASSING_TROUBLE or status >= 500
        return _Try(answer, problem, False, may_pass, _retry_after(response.headers))


def _message(reply: bytes) -> str:
    match parse_or_none(reply):
        case {"error": {"message": str(message)}}:
            # Without the numbers of blocks and tokens, like errors are counted together.
            return re.sub(r"(?<=\.)\d+\b|\b\d{4,}\b", "N", message[:_LONGEST_MESSAGE])
    return "with no message"


def _retry_after(headers: Headers) -> float | None:
    try:
        seconds = float(headers.get("retry-after", ""))
    except ValueError:
        return None
    return min(max(seconds, 0.0), _LONGEST_WAIT_SECONDS) if math.isfinite(seconds) else None
