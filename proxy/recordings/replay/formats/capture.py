"""The files that `tokenthrift serve --capture` and `tokenthrift export` write."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Raw, Struct

from proxy.jsonl import LINE_ERRORS, Skip, Skipped, parse_line
from proxy.planning.state import Tenant
from proxy.prompt.clients import SESSION_HEADERS
from proxy.recordings.capture.archive import Captured, read_file
from proxy.recordings.capture.format import BundleHeader
from proxy.recordings.capture.parts import Parts
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.usage import RecordedUsage, usage_of
from proxy.recordings.replay.recording import Answer, Exchange, Message, Prompt, Recording
from proxy.recordings.replay.sending import members

SOURCE = "capture"

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class _Ending(Struct):
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None


class _Learned(Struct):
    tenant: Tenant


def read(paths: Iterable[Path], skip: Skip) -> Iterator[Recording]:
    conversations: dict[str, list[Exchange]] = defaultdict(list)
    seen_in: dict[tuple[str, float, int], Path] = {}
    for path in paths:
        for exchange in _read_file(path, skip):
            name = _conversation_name(exchange)
            # A file may be there twice, once gzipped.
            if seen_in.setdefault((name, exchange.at, len(exchange.prompt.messages)), path) == path:
                conversations[name].append(exchange)
    for name, exchanges in conversations.items():
        # Calls are written as they end.
        exchanges.sort(key=lambda exchange: exchange.at)
        times = [exchange.at for exchange in exchanges]
        yield Recording(name, SOURCE, "capture", times, partial(iter, exchanges))


def _read_file(path: Path, skip: Skip) -> Iterator[Exchange]:
    file, opens_bundle = _File(), False
    for number, entry in read_file(path, skip):
        if isinstance(entry, BundleHeader):
            opens_bundle = True
        elif isinstance(entry, Captured) and entry.call.status == 200:
            try:
                yield file.exchange(entry, opens_bundle)
                opens_bundle = False
            except LINE_ERRORS as error:
                skip(Skipped(str(path), number, str(error)))


class _File:
    def __init__(self) -> None:
        self._messages: dict[tuple[Parts, int], Message | None] = {}
        self._shared: dict[bytes, bytes] = {}

    def exchange(self, captured: Captured, opens_bundle: bool) -> Exchange:
        call, parts = captured
        fields = _members_of(parts.settings(call.received))
        fields.pop("messages", None)
        model = msgspec.json.decode(fields.pop("model", b'""'), type=str)
        system = msgspec.json.decode(fields.pop("system", b"null"), type=blocks.Content | None)
        reply = b"{}" if call.reply is None else parts.text(call.reply)
        ending = parse_line(reply, partial(msgspec.json.decode, type=_Ending))
        usage = usage_of(msgspec.convert(ending.usage, RecordedUsage)) if ending.usage else None
        stop_reason = ending.stop_reason or "end_turn"
        answer = blocks.stand_in_answer(stop_reason, len(call.received.messages))
        messages = (self._message(parts, number) for number in call.received.messages)
        learned = msgspec.json.decode(call.state, type=_Learned | None) if opens_bundle else None
        has_beta = "oauth-" in call.headers.get("anthropic-beta", "")
        return Exchange(
            at=call.at,
            model=model,
            prompt=Prompt(
                [self._one_copy(block) for block in blocks.as_blocks(system or "")],
                [message for message in messages if message],
                self._one_copy(members(fields)),
            ),
            answer=Answer([answer], stop_reason, usage.output if usage else 0),
            headers=call.headers,
            client_cache=None,
            usage=usage,
            learned=learned.tenant if learned else None,
            subscription=has_beta if call.subscription is None else call.subscription,
        )

    def _one_copy(self, json: bytes) -> bytes:
        return self._shared.setdefault(json, json)

    def _message(self, parts: Parts, number: int) -> Message | None:
        """None for an answer that was nothing but thinking."""
        if (parts, number) not in self._messages:
            fields = _members_of(parts.text(number))
            role = msgspec.json.decode(fields.pop("role", b"null"), type=str)
            content = msgspec.json.decode(fields.pop("content", b"null"), type=blocks.Content)
            kept = blocks.without_thinking(blocks.as_blocks(content))
            message = Message(role, kept, members(fields))
            self._messages[parts, number] = message if kept or not content else None
        return self._messages[parts, number]


def _members_of(json: bytes) -> dict[str, Raw]:
    # `--emit` needs one line, and in valid JSON a line break can only be spacing.
    return parse_line(json.translate(None, b"\r\n"), _decode_object)


def _conversation_name(exchange: Exchange) -> str:
    headers = exchange.headers
    session = next((headers[name] for name in SESSION_HEADERS if name in headers), None)
    if session is None:
        opening = [block for message in exchange.prompt.messages[:1] for block in message.blocks]
        session = xxhash.xxh3_64_hexdigest(b"".join(map(blocks.unmarked, opening)))
    agent = headers.get("x-claude-code-agent-id")
    return f"{session}/{agent}" if agent else session
