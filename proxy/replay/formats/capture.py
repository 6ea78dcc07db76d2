"""The files that `tokenthrift serve --capture` writes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import xxhash
from msgspec import Raw

from proxy.capture import VERSION, Call, Header, Part
from proxy.replay import blocks
from proxy.replay.bodies import members
from proxy.replay.formats.usage import RecordedUsage, Seconds, usage_of
from proxy.replay.lines import Skip, parse_lines
from proxy.replay.recording import (
    SESSION_HEADER,
    Answer,
    Exchange,
    Message,
    Prompt,
    Recording,
    Skipped,
)

SOURCE = "capture"
_SESSION_HEADERS = (SESSION_HEADER, "x-claude-code-session-id", "x-session-id", "session-id")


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
    file = _File()
    for number, entry in parse_lines(path, file.parse, skip):
        if isinstance(entry, Exchange):
            yield entry
        elif isinstance(entry, Header) and entry.version != VERSION:
            cause = f"capture version {entry.version}; this tokenthrift reads version {VERSION}"
            skip(Skipped(str(path), number, cause))
            return


class _File:
    def __init__(self) -> None:
        self._parts: dict[int, Raw] = {}
        self._messages: dict[int, Message | None] = {}
        self._shared: dict[bytes, bytes] = {}

    def parse(self, line: bytes) -> Header | Exchange | None:
        entry: Header | Part | Call = msgspec.json.decode(line, type=Header | Part | Call)
        if isinstance(entry, Part):
            self._parts[entry.number] = entry.json
            return None
        if isinstance(entry, Header):
            self._parts, self._messages = {}, {}
            return entry
        try:
            return self._exchange(entry)
        except KeyError as error:
            raise ValueError(f"part {error} is missing") from None

    def _exchange(self, call: Call) -> Exchange:
        fields = {name: self._parts[number] for name, number in call.fields.items()}
        model = msgspec.json.decode(fields.pop("model", b'""'), type=str)
        system = msgspec.json.decode(fields.pop("system", b"null"), type=blocks.Content | None)
        usage = usage_of(msgspec.convert(call.usage, RecordedUsage)) if call.usage else None
        stop_reason = call.stop_reason or "end_turn"
        answer = blocks.stand_in_answer(stop_reason, len(call.messages))
        return Exchange(
            at=msgspec.convert(call.at, Seconds),
            model=model,
            prompt=Prompt(
                [self._one_copy(block) for block in blocks.as_blocks(system or "")],
                [message for message in map(self._message, call.messages) if message],
                self._one_copy(members(fields)),
            ),
            answer=Answer([answer], stop_reason, usage.output if usage else 0),
            headers=call.headers,
            client_cache=None,
            usage=usage,
        )

    def _one_copy(self, json: bytes) -> bytes:
        return self._shared.setdefault(json, json)

    def _message(self, number: int) -> Message | None:
        """None for an answer that was nothing but thinking."""
        if number not in self._messages:
            fields = msgspec.json.decode(self._parts[number], type=dict[str, Raw])
            role = msgspec.json.decode(fields.pop("role", b"null"), type=str)
            content = msgspec.json.decode(fields.pop("content", b"null"), type=blocks.Content)
            kept = blocks.without_thinking(blocks.as_blocks(content))
            message = Message(role, kept, members(fields))
            self._messages[number] = message if kept or not content else None
        return self._messages[number]


def _conversation_name(exchange: Exchange) -> str:
    headers = exchange.headers
    session = next((headers[name] for name in _SESSION_HEADERS if name in headers), None)
    if session is None:
        opening = [block for message in exchange.prompt.messages[:1] for block in message.blocks]
        session = xxhash.xxh3_64_hexdigest(b"".join(map(blocks.unmarked, opening)))
    agent = headers.get("x-claude-code-agent-id")
    return f"{session}/{agent}" if agent else session
