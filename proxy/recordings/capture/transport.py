"""Capturing calls in front of the gateway, to a file per process so workers can share a folder."""

import asyncio
import logging
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from proxy.accounting.account import PlannedAccount
from proxy.gateway.attempt import AnyAttempt
from proxy.http import Clock, CopiedResponse, Headers, Request, Response, Transport
from proxy.levers.routing import Routing
from proxy.planning.prefixes import PrefixReuse
from proxy.recordings.capture import DEFAULT_DAYS
from proxy.recordings.capture.archive import day_of
from proxy.recordings.capture.credentials import Blanker, kept_headers, rules_json
from proxy.recordings.capture.format import VERSION, Call, CapturedAttempt, Header, PackedRules
from proxy.recordings.capture.hooks import Inputs, current_inputs
from proxy.recordings.capture.parts import Packer
from proxy.replies import whole_reply
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_MAX_PARTS_PER_FILE = 200_000
_MAX_ERROR_CHARACTERS = 4096

MAX_WAITING_BYTES = 256 * 2**20


class Served(NamedTuple):
    at: float
    headers: Headers
    body: bytes
    inputs: Inputs
    status: int = 0
    streamed: bool = False
    reply: bytes = b""


class CaptureWriter:
    """Writes calls to this process's capture file. Only one thread may use it."""

    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder
        self._days = days
        self._open: tuple[BinaryIO, Packer] | None = None
        self._day = ""
        self._rules: dict[int, tuple[RuleSet, PackedRules]] = {}
        self._failing = False

    def write(self, served: Served) -> None:
        try:
            file, packer = self._file_for(served.at)
            packer.line(self._call(packer, served))
            file.flush()
            self._failing = False
        except (ValueError, RecursionError):
            log.warning("capture: a request is left out, because its body cannot be parsed")
        except OSError as error:
            if not self._failing:
                log.warning("capture: cannot write to %s: %s", self._folder, error)
            self._failing = True
            self.close()  # Parts may be missing from this file, so the next call starts another.

    def close(self) -> None:
        was_open, self._open = self._open, None
        self._rules.clear()
        if was_open:
            with suppress(OSError):
                was_open[0].close()

    def _call(self, packer: Packer, served: Served) -> Call:
        inputs, blank = served.inputs, Blanker(served.headers, served.body)
        body, reply = blank(served.body), whole_reply(served.reply, served.streamed)
        rules = inputs.ruleset.rules if inputs.ruleset else None
        record = inputs.attempts[-1].account.record if inputs.attempts else None
        return Call(
            at=served.at,
            status=served.status,
            headers=kept_headers(served.headers, rules, blank),
            received=packer.body(body),
            reply=packer.part(blank(reply)) if reply else None,
            conversation=record.conversation if record else "",
            role=record.role if record else "main",
            attempts=[_attempt(packer, each, blank) for each in inputs.attempts],
            rules=self._rules_of(packer, inputs.ruleset) if inputs.ruleset else None,
            state=inputs.checkpoint_json(),
            blanked=body != served.body,
            subscription=record.subscription if record else None,
        )

    def _rules_of(self, packer: Packer, ruleset: RuleSet) -> PackedRules:
        # By identity: new classifier weights under an old name leave the revision as it was.
        if id(ruleset) not in self._rules:
            effective, weights = packer.part(rules_json(ruleset.rules)), ruleset.classifier
            classifier = packer.part(weights.to_json()) if weights else None
            rules = PackedRules(Path(ruleset.name).name, ruleset.revision, effective, classifier)
            self._rules[id(ruleset)] = ruleset, rules
        return self._rules[id(ruleset)][1]

    def _file_for(self, at: float) -> tuple[BinaryIO, Packer]:
        day = day_of(at)
        if self._open is None or day > self._day or _is_spent(*self._open):
            self.close()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, _ = tempfile.mkstemp(".jsonl", f"{day}-", self._folder)  # Mode 0600.
            file = os.fdopen(descriptor, "wb")
            self._open, self._day = (file, Packer(file.write)), day
            self._open[1].line(Header(VERSION, self._days))
        return self._open


def _is_spent(file: BinaryIO, packer: Packer) -> bool:
    """Full, or deleted by somebody."""
    return len(packer) > _MAX_PARTS_PER_FILE or not os.fstat(file.fileno()).st_nlink


def _attempt(packer: Packer, attempt: AnyAttempt, blank: Blanker) -> CapturedAttempt:
    account, request = attempt.account, attempt.request
    context = account.plan.context if isinstance(account, PlannedAccount) else None
    reuse = context.reuse if context else PrefixReuse()
    assert isinstance(request.body, bytes)
    return CapturedAttempt(
        id=account.record.id,
        at=account.record.at,
        status=attempt.status,
        sent=packer.body(blank(request.body)),
        betas=blank.text(",".join(request.headers.getall("anthropic-beta", ()))),
        error=blank(attempt.error_text).decode(errors="replace")[:_MAX_ERROR_CHARACTERS],
        routing_barred=context is not None and Routing.name in context.withdrawn,
        shared_end=reuse.shared_end,
        reuse_chance=reuse.chance,
        dropped_blocks=reuse.dropped,
    )


class Capture:
    """A transport that records the Messages calls that go upstream, and changes nothing.

    A gateway behind it needs `RecordingHooks`.
    """

    def __init__(
        self, inner: Transport, folder: Path, clock: Clock, days: int = DEFAULT_DAYS
    ) -> None:
        self._inner = inner
        self._clock = clock
        self._writer = CaptureWriter(folder, days)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._waiting_bytes = 0
        self._closed = False

    async def send(self, request: Request) -> Response:
        if request.path != "/v1/messages" or not isinstance(request.body, bytes):
            return await self._inner.send(request)
        served = Served(self._clock(), request.headers, request.body, Inputs())
        token = current_inputs.set(served.inputs)
        try:
            response = await self._inner.send(request)
        except BaseException:
            self._enqueue(served)
            raise
        finally:
            current_inputs.reset(token)
        answered = served._replace(status=response.status, streamed=response.is_event_stream)
        return CopiedResponse(response, lambda reply: self._enqueue(answered._replace(reply=reply)))

    async def aclose(self) -> None:
        """Finish writing. The inner transport stays open."""
        if not self._closed:
            self._closed = True
            await asyncio.wrap_future(self._thread.submit(self._writer.close))
            self._thread.shutdown()

    def _enqueue(self, served: Served) -> None:
        if self._closed or not (served.status == 200 or served.inputs.attempts):
            return
        if self._waiting_bytes > MAX_WAITING_BYTES:
            log.warning("capture: a request is left out, because the disk is not keeping up")
            return
        size = len(served.body) * (1 + len(served.inputs.attempts)) + len(served.reply)
        self._waiting_bytes += size
        loop = asyncio.get_running_loop()
        written = loop.run_in_executor(self._thread, self._writer.write, served)
        written.add_done_callback(lambda _: self._release(size))

    def _release(self, size: int) -> None:
        self._waiting_bytes -= size
