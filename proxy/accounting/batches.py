"""The record of one result in a Message Batch."""

from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from proxy.accounting.account import CallAccount
from proxy.accounting.receipt import Receipt
from proxy.jsonl import LINE_ERRORS, parse_line
from proxy.ledger.record import CallRecord
from proxy.ledger.unsettled import BATCH_PREFIX
from proxy.prompt.clients import Caller
from routing_rules.loader import RuleSet
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.upstreams import Upstream
from routing_rules.vocabulary import BATCH


class _Block(msgspec.Struct):
    type: Any = None
    trigger: Any = None


class _Message(msgspec.Struct):
    model: str = ""
    usage: Any = None
    stop_reason: Any = None
    stop_details: Any = None
    content: list[_Block] | None = None


class _Result(msgspec.Struct):
    message: _Message | None = None
    """A request that failed, expired or was cancelled has none, and is not billed."""


class _Line(msgspec.Struct):
    custom_id: str
    result: _Result


_decode = msgspec.json.Decoder(_Line).decode


def record_of_result(
    line: bytes, batch: str, owner: Caller, ruleset: RuleSet, now: float
) -> CallRecord | None:
    """None if the line cannot be read. Its ID is the same whoever reads it, and however often."""
    try:
        found = parse_line(line, _decode)
    except LINE_ERRORS:
        return None
    message = found.result.message
    account = CallAccount(owner, ruleset, message.model if message else "", now)
    if message:
        # Only Anthropic's own API runs batches, wherever the model's other calls go.
        account.price_as(ruleset.catalogue.at(Upstream(DEFAULT_PROVIDER, message.model)))
        account.receipt = Receipt(is_batch=True)
        account.receipt.read_message(msgspec.to_builtins(message))
    record = account.on_completion("ok" if message else "error", 200 if message else 0, now)
    digest = blake2b(f"{batch}\0{found.custom_id}".encode(), digest_size=12).hexdigest()
    return replace(record, id=BATCH_PREFIX + digest, conversation=batch, rule=BATCH)
