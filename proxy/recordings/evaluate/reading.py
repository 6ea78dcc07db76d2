"""Reading the requests to evaluate, from a file of them or from captures."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from proxy.evaluation.answers import read_answer
from proxy.jsonl import Skip, Skipped, ignore, parse_lines, read_lines
from proxy.ledger.record import Usage
from proxy.prompt.workloads import WORKLOAD_HEADER
from proxy.recordings.capture.archive import Captured, read_file
from proxy.recordings.evaluate import EvaluationError

_OPENS_CAPTURE = re.compile(rb'\{\s*"type"\s*:\s*"tokenthrift-(capture|bundle)"')
_USED_HEADERS = ("anthropic-version", "anthropic-beta", WORKLOAD_HEADER)
_ROUTED_ROLES = ("main", "subagent", "side_call")
_FAULTS_SHOWN = 5
_FORM = 'Each line must be {"request": MESSAGES_BODY}, with an optional "expected": TEXT.'

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Entry(NamedTuple):
    """One request, as its file gives it."""

    body: Callable[[], bytes]
    """A capture holds each message once, so its bodies are put together only when needed."""
    headers: Mapping[str, str]
    expected: str | None = None
    served: Usage | None = None
    """How its prompt was billed, if it was captured."""
    is_routed: bool = True
    """False for a kind of call whose model no rule decides."""


class _Request(Struct):
    model: Annotated[str, Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0)]
    messages: Annotated[list[Raw], Meta(min_length=1)]


def read_entries(path: Path, skip: Skip) -> list[Entry]:
    """The requests of a file, or of a folder's JSON Lines files.

    A damaged line of a capture goes to `skip`. Any other fault raises `EvaluationError`, since it
    can be mended before money is spent.
    """
    entries: list[Entry] = []
    faults: list[Skipped] = []
    for file in sorted(path.glob("*.jsonl*")) if path.is_dir() else [path]:
        if not file.is_file():
            raise EvaluationError(f"{file} is not a regular file. Save the requests to one first.")
        _, first = next(read_lines(file, ignore), (0, b""))
        if _OPENS_CAPTURE.match(first):
            entries += _captured(file, skip)
        else:
            entries += (entry for _, entry in parse_lines(file, _entry, faults.append))
    if faults:
        more = len(faults) - _FAULTS_SHOWN
        lines = [*map(str, faults[:_FAULTS_SHOWN]), *([f"and {more:,} more"] if more > 0 else [])]
        raise EvaluationError("\n".join([*lines, f"{_FORM} Nothing was sent."]))
    if not entries:
        raise EvaluationError(f"{path} holds no requests. {_FORM}")
    return entries


def _entry(line: bytes) -> Entry:
    fields = {name.strip().lower(): value for name, value in _decode_object(line).items()}
    if "request" not in fields:
        raise ValueError("it has no `request`")
    body = bytes(fields["request"])
    try:
        msgspec.json.decode(body, type=_Request)
    except msgspec.ValidationError as error:
        raise ValueError(f"in `request`: {error}") from None
    try:
        headers = msgspec.json.decode(fields.get("headers", b"null"), type=dict[str, str] | None)
    except msgspec.ValidationError as error:
        raise ValueError(f"in `headers`: {error}") from None
    return Entry(lambda: body, _used(headers or {}), _expected(fields.get("expected", Raw(b'""'))))


def _expected(given: Raw) -> str | None:
    """A number, a list or an object stands for its JSON."""
    text = bytes(given).decode()
    if text.startswith('"'):
        text = msgspec.json.decode(given, type=str).strip()
    return None if text == "" or bytes(given) == b"null" else text


def _captured(path: Path, skip: Skip) -> Iterator[Entry]:
    for _, entry in read_file(path, skip):
        if isinstance(entry, Captured) and entry.call.status == 200:
            call, parts = entry
            reply = b"" if call.reply is None else parts.text(call.reply)
            yield Entry(
                partial(parts.body, call.received),
                _used(call.headers),
                served=read_answer(200, reply, streamed=False).receipt.opening or Usage(),
                is_routed=call.role in _ROUTED_ROLES,
            )


def _used(headers: Mapping[str, str]) -> dict[str, str]:
    used = {n.lower(): value.strip() for n, value in headers.items() if n.lower() in _USED_HEADERS}
    if not all(value.isprintable() for value in used.values()):
        raise ValueError("a header's value has a control character")
    return used
