"""Writing calls to this process's own file, so that workers can share a folder."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from proxy.accounting.account import PlannedAccount
from proxy.gateway.attempt import AnyAttempt
from proxy.http import Headers
from proxy.levers.routing import Routing
from proxy.planning.prefixes import PrefixReuse
from proxy.recordings.capture.credentials import Blanker, kept_headers, rules_json
from proxy.recordings.capture.format import VERSION, Attempt, Call, Header, Rules
from proxy.recordings.capture.hooks import Inputs
from proxy.recordings.capture.parts import Packer
from proxy.recordings.capture.replies import whole_reply
from proxy.recordings.capture.retention import day_of
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_MAX_PARTS_PER_FILE = 200_000
_MAX_ERROR_CHARACTERS = 4096


class Served(NamedTuple):
    at: float
    headers: Headers
    body: bytes
    inputs: Inputs
    status: int = 0
    streamed: bool = False
    reply: bytes = b""


class Writer:
    """Used by one thread only."""

    def __init__(self, folder: Path, days: int) -> None:
        self._folder = folder
        self._days = days
        self._open: tuple[BinaryIO, Packer] | None = None
        self._day = ""
        self._rules: dict[int, tuple[RuleSet, Rules]] = {}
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
        )

    def _rules_of(self, packer: Packer, ruleset: RuleSet) -> Rules:
        # By identity: new classifier weights under an old name leave the revision as it was.
        if id(ruleset) not in self._rules:
            effective, weights = packer.part(rules_json(ruleset.rules)), ruleset.classifier
            classifier = packer.part(weights.to_json()) if weights else None
            rules = Rules(Path(ruleset.name).name, ruleset.revision, effective, classifier)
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


def _attempt(packer: Packer, attempt: AnyAttempt, blank: Blanker) -> Attempt:
    account, request = attempt.account, attempt.request
    context = account.plan.context if isinstance(account, PlannedAccount) else None
    reuse = context.reuse if context else PrefixReuse()
    assert isinstance(request.body, bytes)
    return Attempt(
        id=account.record.id,
        at=account.record.at,
        status=attempt.status,
        sent=packer.body(blank(request.body)),
        betas=blank.text(",".join(request.headers.getall("anthropic-beta", ()))),
        error=blank(attempt.error_text).decode(errors="replace")[:_MAX_ERROR_CHARACTERS],
        routing_barred=context is not None and Routing.name in context.withdrawn,
        shared_end=reuse.shared_end,
        reuse_chance=reuse.chance,
    )
