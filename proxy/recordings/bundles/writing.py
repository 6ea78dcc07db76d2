"""Copying a conversation out of the captures and the ledger."""

from collections.abc import Callable
from importlib.metadata import version

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from proxy.recordings.capture.archive import Found
from proxy.recordings.capture.format import VERSION, Body, BundleHeader, Call, Record
from proxy.recordings.capture.parts import Packer, Parts


def write_bundle(found: Found, write: Callable[[bytes], object]) -> None:
    """It holds no text of any other conversation."""
    packer = Packer(write)
    conversations = list(dict.fromkeys(each.call.conversation for each in found.requests))
    counts = len(found.requests), len(found.records)
    packer.line(BundleHeader(VERSION, version("tokenthrift"), conversations, *counts))
    copiers: dict[Parts, _Copier] = {}
    for call, parts in found.requests:
        packer.line(copiers.setdefault(parts, _Copier(parts, packer)).call(call))
    for record in found.records:
        packer.line(Record(Raw(msgspec.json.encode(record))))


class _Copier:
    def __init__(self, parts: Parts, packer: Packer) -> None:
        self._parts = parts
        self._packer = packer
        self._numbers: dict[int, int] = {}

    def call(self, call: Call) -> Call:
        if rules := call.rules:
            classifier = None if rules.classifier is None else self._part(rules.classifier)
            rules = replace(rules, effective=self._part(rules.effective), classifier=classifier)
        return replace(
            call,
            rules=rules,
            received=self._body(call.received),
            attempts=[replace(each, sent=self._body(each.sent)) for each in call.attempts],
            reply=None if call.reply is None else self._part(call.reply),
        )

    def _body(self, body: Body) -> Body:
        runs = body.before, body.messages, body.after
        return Body(*([self._part(number) for number in run] for run in runs))

    def _part(self, number: int) -> int:
        if number not in self._numbers:
            self._numbers[number] = self._packer.part(self._parts.text(number))
        return self._numbers[number]
