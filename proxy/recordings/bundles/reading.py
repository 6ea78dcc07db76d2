"""Reading a bundle, and the rules that it carries."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from proxy.jsonl import Skipped, ignore, read_lines
from proxy.ledger.record import CallRecord
from proxy.recordings.capture.format import BundleHeader, Rules
from proxy.recordings.capture.parts import Parts
from proxy.recordings.capture.reading import Captured, read_file
from routing_rules import schema
from routing_rules.catalogue import Catalogue
from routing_rules.classifier import Weights, load_weights
from routing_rules.errors import SettingError
from routing_rules.loader import RuleSet
from routing_rules.upstreams import Upstreams


class BundleError(Exception):
    """The message names the cause and the place."""


@dataclass(slots=True)
class Bundle:
    header: BundleHeader
    requests: list[Captured] = field(default_factory=list)
    records: dict[str, CallRecord] = field(default_factory=dict)
    rules: dict[Rules, RuleSet] = field(default_factory=dict)
    """In the order in which they came into force."""


def is_bundle(path: Path) -> bool:
    _, first = next(read_lines(path, ignore), (0, b"")) if path.is_file() else (0, b"")
    try:
        return msgspec.json.decode(first, type=dict).get("type") == "tokenthrift-bundle"
    except (ValueError, RecursionError):
        return False


def read_bundle(path: Path) -> Bundle:
    """All of it or none: a verdict on part of a bundle would mislead."""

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


def _rule_set(named: Rules, parts: Parts) -> RuleSet:
    rules = msgspec.json.decode(parts.text(named.effective), type=schema.Rules)
    catalogue = Catalogue(rules.models, Upstreams(rules.providers, rules.upstreams))
    weights = None if named.classifier is None else _weights(parts.text(named.classifier))
    return RuleSet(named.name, rules, catalogue, named.revision, (), classifier=weights)


def _weights(json: bytes) -> Weights:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.json")
        path.write_bytes(json)
        return load_weights(path)
