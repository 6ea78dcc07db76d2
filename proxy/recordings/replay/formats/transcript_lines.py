"""The lines of a Claude Code transcript, with the members that replay reads."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.usage import RecordedUsage, Seconds, epoch_seconds


class LinePlace(Struct, rename="camel"):
    """A line's place in the tree."""

    type: str
    subtype: str = ""
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False


class _MissReason(Struct):
    type: str = ""


class _Diagnostics(Struct):
    cache_miss_reason: _MissReason | None = None


class ApiMessage(Struct):
    content: blocks.Content
    id: str | None = None
    model: str = ""
    stop_reason: str | None = None
    usage: RecordedUsage | None = None
    diagnostics: _Diagnostics | None = None


class MessageLine(Struct, rename="camel"):
    """A `user` or `assistant` line."""

    message: ApiMessage
    timestamp: datetime | None = None
    is_api_error_message: bool = False
    is_compact_summary: bool = False
    request_id: str | None = None
    request_ref: str | None = None
    prompt_cache_requested: Any = None
    tool_use_result: Raw = Raw()


class _CompactMetadata(Struct, rename="camel"):
    duration_ms: Seconds = 0


class Notice(Struct, rename="camel"):
    """A `system` line."""

    timestamp: datetime | None = None
    content: Any = None
    logical_parent_uuid: str | None = None
    compact_metadata: _CompactMetadata | None = None
    command_run: Any = None


class _Shape(Struct):
    system: blocks.Content | None = None
    tools: list[Raw] | None = None


class RequestNote(Struct, rename="camel"):
    """What newer versions log of a request: where it went, and its system prompt and tools."""

    id: str = ""
    provider: str = ""
    shape_hash: str = ""
    shape: _Shape | None = None


class _Came(Struct):
    usage: RecordedUsage | None = None


class _ModelCall(Struct):
    source: Any = None
    came: Any = None


class _Rendered(Struct):
    content: blocks.Content


class _Attachment(Struct):
    """Newer versions log the reminders, files and queued prompts that they add to a turn."""

    rendered: list[_Rendered] | None = None
    attachment: _ModelCall | None = None
    timestamp: datetime | None = None


class SideCall(Struct):
    """The usage of a call that is logged apart from any conversation."""

    source: str
    usage: RecordedUsage


class _AgentProgress(Struct, rename="camel"):
    type: Literal["agent_progress"]
    agent_id: str
    message: Raw


class _Progress(Struct):
    data: _AgentProgress


@dataclass(slots=True)
class Line:
    link: LinePlace
    at: float | None = None
    content: list[bytes] = field(default_factory=list)
    thinking: list[bytes] = field(default_factory=list)
    detail: "MessageLine | Notice | RequestNote | SideCall | Line | None" = None
    """For a `progress` line, the line of a subagent that it holds."""


def parse(raw: bytes) -> Line:
    link = msgspec.json.decode(raw, type=LinePlace)
    match link.type:
        case "user" | "assistant":
            if not link.uuid:
                raise ValueError("a message has no `uuid`")
            return _message(link, raw)
        case "attachment":
            return _attachment(link, raw)
        case "system":
            notice = msgspec.json.decode(raw, type=Notice)
            return Line(link, epoch_seconds(notice.timestamp), detail=notice)
        case "api-request" | "api-request-shape" | "api-request-route":
            return Line(link, detail=msgspec.json.decode(raw, type=RequestNote))
        case "progress":
            return Line(link, detail=_subagent_line(link, raw))
    return Line(link)


def _message(link: LinePlace, raw: bytes) -> Line:
    said = msgspec.json.decode(raw, type=MessageLine)
    line = Line(link, epoch_seconds(said.timestamp))
    # The client writes some answers itself. No call was billed for those.
    if not (said.is_api_error_message or said.message.model == "<synthetic>"):
        line.detail = said
        for block in blocks.as_blocks(said.message.content):
            (line.thinking if blocks.peek(block).is_thinking else line.content).append(block)
    return line


def _attachment(link: LinePlace, raw: bytes) -> Line:
    added = msgspec.json.decode(raw, type=_Attachment)
    call = added.attachment
    if call and call.came and (usage := msgspec.convert(call.came, _Came).usage):
        return Line(link, epoch_seconds(added.timestamp), detail=SideCall(str(call.source), usage))
    rendered = added.rendered or ()
    return Line(link, content=[b for each in rendered for b in blocks.as_blocks(each.content)])


def _subagent_line(link: LinePlace, raw: bytes) -> Line | None:
    try:
        progress = msgspec.json.decode(raw, type=_Progress).data
    except msgspec.ValidationError:
        return None  # The progress of a hook or a command.
    line = parse(bytes(progress.message))
    line.link.session_id, line.link.agent_id = link.session_id, progress.agent_id
    # These lines name no parent. An unknown one stands for the line before.
    line.link.is_sidechain, line.link.parent_uuid = True, "(unknown)"
    return line
