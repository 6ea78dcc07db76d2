"""Reading and writing a bundle, with the rules that it carries."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from proxy.jsonl import Skipped, ignore, read_lines
from proxy.ledger.record import CallRecord
from proxy.recordings.capture.archive import Captured, Found, read_file
from proxy.recordings.capture.format import VERSION, Body, BundleHeader, Call, PackedRules, Record
from proxy.recordings.capture.parts import Packer, Parts
from routing_rules import schema
from routing_rules.catalogue import Catalogue
from routing_rules.classifier import Weights, load_weights
from routing_rules.errors import SettingError
from routing_rules.loader import RuleSet
from routing_rules.upstreams import Upstreams


class BundleError(Exception):
    """A bundle cannot be used. The message names the cause and the place."""


@dataclass(slots=True)
class Bundle:
    header: BundleHeader
    requests: list[Captured] = field(default_factory=list)
    records: dict[str, CallRecord] = field(default_factory=dict)
    rules: dict[PackedRules, RuleSet] = field(default_factory=dict)
    """In the order in which they came into force."""


def is_bundle(path: Path) -> bool:
    _, first = next(read_lines(path, ignore), (0, b"")) if path.is_file() else (0, b"")
    try:
        return msgspec.json.decode(first, type=dict).get("type") == "tokenthrift-bundle"
    except (ValueError, RecursionError):
        return False


def read_bundle(path: Path) -> Bundle:
    """Reads a whole bundle or raises `BundleError`: a verdict on part of one would mislead."""

    def refuse(fault: Skipped) -> None:
        raise BundleError(str(fault))

    lines = read_file(path, refuse)
    _, header = next(lines, (0, None))
    if not isinstance(header, BundleHeader):
        raise BundleError(f"{path} is not a bundle")
    bundle = Bundle(header)
    for number, entry in lines:
        try:
            if isinstance(entry, BundleHeader):
                raise ValueError("another bundle starts here")
            if isinstance(entry, Captured):
                bundle.requests.append(entry)
                if (rules := entry.call.rules) and rules not in bundle.rules:
                    bundle.rules[rules] = _rule_set(rules, entry.parts)
            else:
                record = msgspec.json.decode(entry.record, type=CallRecord)
                bundle.records[record.id] = record
        except (ValueError, LookupError, SettingError, RecursionError) as error:
            raise BundleError(f"{path}:{number}: {error}") from None
    if (len(bundle.requests), len(bundle.records)) != (header.requests, header.records):
        raise BundleError(
            f"{path} is not whole: it has {len(bundle.requests)} of {header.requests} requests"
            f" and {len(bundle.records)} of {header.records} ledger records"
        )
    return bundle


def _rule_set(named: PackedRules, parts: Parts) -> RuleSet:
    rules = msgspec.json.decode(parts.text(named.effective), type=schema.Rules)
    catalogue = Catalogue(rules.models, Upstreams(rules.providers, rules.upstreams))
    weights = None if named.classifier is None else _weights(parts.text(named.classifier))
    return RuleSet(named.name, rules, catalogue, named.revision, (), classifier=weights)


def _weights(json: bytes) -> Weights:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.json")
        path.write_bytes(json)
        return load_weights(path)


def write_bundle(found: Found, write: Callable[[bytes], object]) -> None:
    """Writes a conversation as a bundle, which holds no text of any other."""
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
