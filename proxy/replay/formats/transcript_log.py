"""Claude Code's log of a session, turned back into the API calls that it made.

The log is a tree: each line names its parent, and a rewind starts a new branch. One answer takes
a line per block, and the results of parallel tool calls hang off different lines of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from proxy.jsonl import Skip, parse_lines
from proxy.ledger.record import Usage
from proxy.replay import blocks
from proxy.replay.formats.usage import RecordedUsage, usage_of

_NOT_RECORDED = "(not recorded)"


class _Link(Struct, rename="camel"):
    type: str
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False


class _ApiMessage(Struct):
    content: blocks.Content
    id: str | None = None
    model: str = ""
    stop_reason: str | None = None
    usage: RecordedUsage | None = None


class _Said(Struct, rename="camel"):
    message: _ApiMessage
    timestamp: datetime | None = None
    is_api_error_message: bool = False


class _Rendered(Struct):
    content: blocks.Content


class _Attachment(Struct):
    """Newer versions log the reminders, files and queued prompts that they add to a turn."""

    rendered: list[_Rendered] | None = None


@dataclass(slots=True, eq=False)
class Call:
    """One request and its answer. Its prompt is that of `previous`, that answer, and `turn`."""

    id: str
    session: str
    agent: str
    at: float | None
    model: str
    previous: "Call | None"
    turn: list[bytes]
    answer: list[bytes] = field(default_factory=list)
    stop_reason: str | None = None
    usage: Usage | None = None


@dataclass(slots=True)
class _Line:
    link: _Link
    at: float | None = None
    content: list[bytes] = field(default_factory=list)
    answer: _ApiMessage | None = None
    parent: "_Line | None" = None
    call: Call | None = None


def read_calls(path: Path, skip: Skip) -> list[Call]:
    log = _Log(path.name.partition(".")[0])
    for _, line in parse_lines(path, _parse, skip):
        log.add(line)
    return list(log.calls.values())


def _parse(raw: bytes) -> _Line:
    link = msgspec.json.decode(raw, type=_Link)
    if link.type == "attachment":
        added = msgspec.json.decode(raw, type=_Attachment).rendered or ()
        return _Line(link, content=[b for each in added for b in blocks.as_blocks(each.content)])
    if link.type not in ("user", "assistant"):
        return _Line(link)
    if not link.uuid:
        raise ValueError("a message has no `uuid`")
    said = msgspec.json.decode(raw, type=_Said)
    when = said.timestamp
    at = when.replace(tzinfo=when.tzinfo or UTC).timestamp() if when else None
    if said.is_api_error_message or said.message.model == "<synthetic>":
        # The client wrote this answer itself. No call was billed for it.
        return _Line(link, at)
    content = blocks.without_thinking(blocks.as_blocks(said.message.content))
    return _Line(link, at, content, said.message if link.type == "assistant" else None)


class _Log:
    def __init__(self, session: str) -> None:
        self.calls: dict[str, Call] = {}
        self._session = session
        self._lines: dict[str, _Line] = {}
        self._latest: dict[tuple[bool, str | None], _Line] = {}
        self._results: dict[str, _Line] = {}

    def add(self, line: _Line) -> None:
        link = line.link
        if not link.uuid or link.uuid in self._lines:
            return
        thread = (link.is_sidechain, link.agent_id)
        if link.parent_uuid:
            # A parent lost to a broken line was most likely next to the line before it.
            line.parent = self._lines.get(link.parent_uuid) or self._latest.get(thread)
        self._lines[link.uuid] = self._latest[thread] = line
        if line.answer:
            self._add_answer(line, line.answer, line.answer.id or link.uuid)
            return
        for block in line.content:
            if call_id := blocks.peek(block).tool_use_id:
                self._results[call_id] = line

    def _add_answer(self, line: _Line, part: _ApiMessage, call_id: str) -> None:
        if call_id not in self.calls:
            self.calls[call_id] = self._call(line, call_id, part.model)
        line.call = call = self.calls[call_id]
        call.answer += [block for block in line.content if block not in call.answer]
        call.stop_reason = part.stop_reason or call.stop_reason
        usage = usage_of(part.usage)
        if usage and (call.usage is None or usage.output >= call.usage.output):
            call.usage = usage

    def _call(self, first: _Line, call_id: str, model: str) -> Call:
        since_answer: list[_Line] = []
        line = first.parent
        while line and not line.call:
            since_answer.append(line)
            line = line.parent
        since_answer.reverse()
        previous = line.call if line else None
        asked = [blocks.peek(block) for block in previous.answer] if previous else []
        awaited = [block.id for block in asked if block.type == "tool_use"]
        results = [self._results[each] for each in awaited if each in self._results]
        times = [each.at for each in (*results, *since_answer) if each.at is not None]
        agent = first.link.agent_id or ""
        if first.link.is_sidechain and not agent:
            agent = previous.agent if previous and previous.agent else call_id
        return Call(
            id=call_id,
            session=first.link.session_id or self._session,
            agent=agent,
            at=max(times, default=first.at),
            model=model,
            previous=previous,
            turn=list(_turn(awaited, [*results, *since_answer], since_answer))
            or [blocks.text_block(_NOT_RECORDED)],
        )


def _turn(awaited: list[str], holding_results: list[_Line], said: list[_Line]) -> Iterator[bytes]:
    """Every tool call's result, which the API wants first, and then the rest."""
    results = {blocks.peek(b).tool_use_id: b for line in holding_results for b in line.content}
    for call_id in awaited:
        yield results.get(call_id) or blocks.tool_result(call_id, _NOT_RECORDED)
    yield from (b for line in said for b in line.content if not blocks.peek(b).tool_use_id)
