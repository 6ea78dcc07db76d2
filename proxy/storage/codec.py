"""Call records as stored bytes: MessagePack, by field name."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.storage.base import UnbookableError

MAX_NAME_LENGTH = 256
MAX_MAGNITUDE = 10**10
"""Of a time, a token count or an amount. It keeps sums within 64 bits, and NaN out of them."""

_CLIENT_CHOSEN = ("project", "workload", "requested_model", "model")
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")

decode = msgspec.msgpack.Decoder(CallRecord).decode


def encode(record: CallRecord) -> bytes:
    """Encodes a record, refusing one that could not be read back or added up."""
    given = record
    for field in _CLIENT_CHOSEN:
        if len(name := getattr(record, field)) > MAX_NAME_LENGTH:
            record = replace(record, **{field: name[: MAX_NAME_LENGTH - 1] + "…"})
    try:
        try:
            encoded = msgspec.msgpack.encode(record)
        except UnicodeEncodeError:
            encoded = msgspec.msgpack.encode(_without_surrogates(msgspec.to_builtins(record)))
        _check_figures(decode(encoded))
    except (ValueError, TypeError, OverflowError) as error:
        raise UnbookableError(given, error) from error
    return encoded


def storable(text: str) -> str:
    """The text without lone surrogates or NUL, which the databases cannot hold."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def _check_figures(record: CallRecord) -> None:
    figures = [record.at, *Totals.of(record).figures, *record.would_save.values()]
    figures += record.savings.values()
    if not sum(map(abs, figures)) < MAX_MAGNITUDE:
        raise ValueError("a time, token count or amount is out of range")


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {storable(key): _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value
