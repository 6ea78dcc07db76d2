"""Claude Code's transcripts, turned back into the API calls that it made.

There is a log for each session, and in newer versions for each subagent. A log is a tree: each
line names its parent, and a rewind starts a new branch. One answer takes a line per block, and the
results of parallel tool calls hang off different lines of it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from msgspec import Struct

from proxy.jsonl import Skip, ignore, parse_lines
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats import unlogged
from proxy.recordings.replay.formats.logged_call import Head, LoggedCall, turn_after
from proxy.recordings.replay.formats.sessions import Files, LogFormat, SessionIndex
from proxy.recordings.replay.formats.transcript_lines import (
    Line,
    LinePlace,
    MessageLine,
    Notice,
    RequestNote,
    SideCall,
    parse,
)
from proxy.recordings.replay.formats.usage import own_usage
from proxy.recordings.replay.models import tokenizer_scale
from proxy.recordings.replay.recording import PROJECT_HEADER, Recording

SOURCE = "claude-code"

_HINTS = {"fork": "auxiliary", "compaction": "compaction"}
_decode_link = msgspec.json.Decoder(LinePlace).decode

_COMPACTION_AGENT = "acompact"
_LOGGING_DELAY_SECONDS = 5
_UNLOGGED_SUBAGENTS = "subagents whose calls are not in the logs"
_EARLIER_COMPACTIONS = "compactions of a history that is not in the logs"
_SIDE_CALLS = "side calls that are logged without their prompt"


def read(
    paths: Sequence[Path],
    skip: Skip,
    left_out: Counter[str],
    track: Callable[[Sequence[Path]], Iterable[Path]],
) -> Iterator[Recording]:
    index = SessionIndex(_FORMAT)
    sessions = _sessions(paths)
    unplayable: set[tuple[str, str]] = set()
    for first in track(list(sessions)):
        session = read_session(sessions[first], skip)
        index.add(sessions[first], session.calls)
        unplayable |= session.left_out
    left_out.update(what for what, _ in unplayable)
    return index.recordings()


def _sessions(paths: Sequence[Path]) -> dict[Path, Files]:
    """Each session's files, by its first. A subagent's log names its session, wherever it is."""
    openings = {path: _opening(path) for path in paths}
    mains = [path for path in paths if not openings[path].is_sidechain]
    # A resumed session's log can open with its original's ID, so the file's name counts for more.
    owners = {openings[path].session_id: path for path in reversed(mains)}
    owners |= {path.name.partition(".")[0]: path for path in reversed(mains)}
    sessions: dict[Path, Files] = {path: (path,) for path in mains}
    for path, opening in openings.items():
        if opening.is_sidechain:
            owner = owners.setdefault(opening.session_id, path) if opening.session_id else path
            sessions[owner] = (*sessions.get(owner, ()), path)
    return sessions


def _opening(path: Path) -> LinePlace:
    links = (link for _, link in parse_lines(path, _decode_link, ignore))
    return next((link for link in links if link.uuid), LinePlace(""))


def _headers(files: Files, call: LoggedCall) -> dict[str, str]:
    headers = {
        "user-agent": "claude-cli (replay)",
        "x-claude-code-session-id": call.session,
        PROJECT_HEADER: _project_folder(files[0], call.session),
    }
    if call.kind in _HINTS:
        headers["x-claude-code-request-class"] = _HINTS[call.kind]
    # Older versions log a compaction as a subagent, but send it as the agent that it is for.
    agent = call.previous.agent if call.previous and call.kind == "compaction" else call.agent
    if agent:
        headers["x-claude-code-agent-id"] = agent
    return headers


def _project_folder(path: Path, session: str) -> str:
    """Claude Code keeps PROJECT/SESSION.jsonl, and subagents' logs anywhere in PROJECT/SESSION."""
    folders = path.absolute().parents
    return next((each.parent for each in folders if each.name == session), folders[0]).name


def _read_again(files: Files) -> list[LoggedCall]:
    return read_session(files, ignore).calls


_FORMAT = LogFormat(
    "transcript",
    SOURCE,
    read_again=_read_again,
    headers=_headers,
    scale_of=tokenizer_scale,
    usual_cache="5m",
)


class LoggedSession(Struct):
    calls: list[LoggedCall]
    """Each after the one that it extends."""
    left_out: set[tuple[str, str]]
    """A description and an ID for each thing that cannot be played."""


def read_session(paths: Sequence[Path], skip: Skip) -> LoggedSession:
    """The main log comes first, and then those of its subagents."""
    log = _Log(paths[0].name.partition(".")[0])
    for path in paths:
        for _, line in parse_lines(path, parse, skip):
            log.add(line)
    return log.finish()


@dataclass(slots=True, eq=False)
class _Node:
    line: Line
    parent: "_Node | None"
    call: LoggedCall | None = None
    compaction: "_Compaction | None" = None
    """The one that has since put this line behind a summary."""


@dataclass(slots=True, eq=False)
class _Compaction:
    boundary: _Node
    last: _Node | None
    summary: list[bytes] = field(default_factory=list)


class _Subagent(Struct, rename="camel"):
    agent_id: str


class _Log:
    def __init__(self, session: str) -> None:
        self._session = session
        self._calls: list[LoggedCall] = []
        self._nodes: dict[str, _Node] = {}
        self._latest: dict[tuple[bool, str | None], _Node] = {}
        self._results: dict[str, _Node] = {}
        self._originals: dict[tuple[tuple[str, str], int], LoggedCall] = {}
        self._heads: dict[str, Head] = {}
        self._heads_by_request: dict[str, Head | None] = {}
        self._latest_head: Head | None = None
        self._is_relayed = False
        self._from_progress: list[Line] = []
        self._compactions: list[_Compaction] = []
        self._recaps: list[_Node] = []
        self._side_calls: list[tuple[float, SideCall]] = []
        self._subagents: set[str] = set()
        self._left_out: set[tuple[str, str]] = set()

    def add(self, line: Line) -> None:
        link, detail = line.link, line.detail
        if isinstance(detail, RequestNote):
            self._note_request(detail)
        elif isinstance(detail, SideCall):
            self._side_calls.append((line.at or 0.0, detail))
        elif isinstance(detail, Line):
            self._from_progress.append(detail)
        if not link.uuid or link.uuid in self._nodes:
            return
        thread = (link.is_sidechain, link.agent_id)
        before = self._latest.get(thread)
        node = self._nodes[link.uuid] = self._latest[thread] = _Node(line, None)
        if link.parent_uuid:
            # A parent lost to a broken line was most likely next to the line before it.
            node.parent = self._nodes.get(link.parent_uuid, before)
            if node.parent and node.parent.compaction and not link.is_sidechain:
                node.parent = before  # It follows a message that was kept behind the summary.
        if isinstance(detail, Notice):
            self._add_notice(node, detail, before)
        elif isinstance(detail, MessageLine) and link.type == "assistant":
            self._add_answer(node, detail)
        elif isinstance(detail, MessageLine):
            self._add_turn(node, detail)

    def finish(self) -> LoggedSession:
        logged = {call.agent for call in self._calls}
        for line in self._from_progress:
            if line.link.agent_id not in logged:
                self.add(line)
        assumed = [*self._assumed_compactions(), *self._assumed_recaps()]
        calls = [*self._calls, *assumed, *unlogged.suggestions(self._calls, assumed)]
        missing = self._subagents - {call.agent for call in calls}
        self._left_out |= {(_UNLOGGED_SUBAGENTS, agent) for agent in missing}
        self._left_out |= {(_SIDE_CALLS, f"{at} {n}") for n, (at, _) in enumerate(self._side_calls)}
        return LoggedSession(calls, self._left_out)

    def _note_request(self, note: RequestNote) -> None:
        if note.provider:
            self._is_relayed = note.provider == "customEndpoint"
        if note.shape:
            system = blocks.as_blocks(note.shape.system or "")
            tools = [bytes(tool) for tool in note.shape.tools or ()]
            head = Head(*(tuple(map(blocks.unmarked, part)) for part in (system, tools)))
            self._heads[note.shape_hash] = self._latest_head = head
        elif note.id:
            self._heads_by_request[note.id] = self._heads.get(note.shape_hash)

    def _add_notice(self, node: _Node, notice: Notice, before: _Node | None) -> None:
        subtype = node.line.link.subtype
        if subtype == "compact_boundary":
            last = self._nodes.get(notice.logical_parent_uuid or "", before)
            self._compactions.append(compaction := _Compaction(node, last))
            if last:
                last.compaction = compaction
        elif subtype == "away_summary" or notice.command_run == {"command": "recap", "args": ""}:
            self._recaps.append(node)

    def _add_turn(self, node: _Node, said: MessageLine) -> None:
        for block in node.line.content:
            if call_id := blocks.peek(block).tool_use_id:
                self._results[call_id] = node
        if said.is_compact_summary and self._compactions:
            self._compactions[-1].summary = node.line.content
        if b'"agentId"' in (result := bytes(said.tool_use_result)):
            try:
                self._subagents.add(msgspec.json.decode(result, type=_Subagent).agent_id)
            except msgspec.ValidationError:
                return  # Another tool's result, which only mentions the word.

    def _add_answer(self, node: _Node, said: MessageLine) -> None:
        line, part = node.line, said.message
        usage, reply_id = own_usage(part.usage), (part.id or "", said.request_id or "")
        identity = (reply_id, usage.prompt if usage else 0)
        previous, since = _back_to_an_answer(node.parent)
        original, agent = self._originals.get(identity), line.link.agent_id
        if original and said.request_id and agent and original.agent != agent:
            node.call = original  # A forked subagent's log opens with its parent's answer.
            return
        if previous is not None and previous is original and _is_same_answer(previous, since):
            call = previous
        else:
            call = self._call_after(node.parent, line)
            call.reply_id, call.model, call.is_relayed = reply_id, part.model, self._is_relayed
            call.head = self._head_of(said, line)
            if said.prompt_cache_requested in ("5m", "1h"):
                call.client_cache = said.prompt_cache_requested
            self._calls.append(call)
            self._originals[identity] = call
        node.call = call
        call.answer += [block for block in line.content if block not in call.answer]
        call.answered_at, call.stop_reason = line.at, part.stop_reason or call.stop_reason
        if line.thinking:
            call.thinking_tokens = (call.thinking_tokens or 0) + blocks.thought(line.thinking)
        if usage and (call.usage is None or usage.output >= call.usage.output):
            call.usage, call.billed = usage, part.usage
        if part.diagnostics and part.diagnostics.cache_miss_reason:
            call.diagnosis = part.diagnostics.cache_miss_reason.type

    def _head_of(self, said: MessageLine, line: Line) -> Head | None:
        if said.request_ref in self._heads_by_request:
            return self._heads_by_request[said.request_ref]
        return None if line.link.is_sidechain else self._latest_head

    def _call_after(self, last: _Node | None, line: Line, *more: bytes) -> LoggedCall:
        """The request that ends with the line `last`, and then `more`."""
        previous, since = _back_to_an_answer(last)
        awaited = previous.awaited if previous else []
        holders = [*(self._results[each] for each in awaited if each in self._results), *since]
        results = {blocks.peek(b).tool_use_id: b for each in holders for b in each.line.content}
        said = [block for each in since for block in each.line.content]
        times = [each.line.at for each in holders if each.line.at and not _is_notice(each)]
        link, agent = line.link, line.link.agent_id or ""
        if link.is_sidechain and not agent:
            unnamed = line.detail.message.id if isinstance(line.detail, MessageLine) else None
            agent = (previous.agent if previous else "") or unnamed or link.uuid or ""
        return LoggedCall(
            id=link.uuid or "",
            session=link.session_id or self._session,
            agent=agent,
            at=max(times, default=line.at),
            model=previous.model if previous else "",
            previous=previous,
            turn=turn_after(previous, results, [*said, *more]),
            kind="compaction" if agent.startswith(_COMPACTION_AGENT) else "step",
        )

    def _assumed_compactions(self) -> Iterator[LoggedCall]:
        logged = {call.previous for call in self._calls if call.kind == "compaction"}
        for compaction in self._compactions:
            line = compaction.boundary.line
            call = self._call_after(compaction.last, line, unlogged.COMPACTION_REQUEST)
            if call.previous is None:
                self._left_out.add((_EARLIER_COMPACTIONS, call.id))
            if call.previous is None or call.previous in logged:
                continue
            assert isinstance(line.detail, Notice)
            took = line.detail.compact_metadata.duration_ms if line.detail.compact_metadata else 0
            unlogged.assume(call, "compaction", line.at and line.at - took / 1000)
            call.answer = compaction.summary or call.answer
            # Newer versions log the usage of each attempt, sometimes just after the boundary.
            began, ended = call.previous.at or 0, (line.at or 0) + _LOGGING_DELAY_SECONDS
            attempts = [
                (at, each)
                for at, each in self._side_calls
                if each.source == "compact" and began <= at <= ended
            ]
            for at, each in attempts:
                self._side_calls.remove((at, each))
                yield replace(call, billed=each.usage, is_assumed=False)
            if not attempts:
                yield call

    def _assumed_recaps(self) -> Iterator[LoggedCall]:
        for node in self._recaps:
            previous, _ = _back_to_an_answer(node)
            if previous:
                yield unlogged.fork_of(previous, "recap", node.line.at)


def _back_to_an_answer(node: _Node | None) -> tuple[LoggedCall | None, list[_Node]]:
    """The nearest answer at or above a line, and the lines since, oldest first."""
    since = []
    while node and not node.call:
        since.append(node)
        node = node.parent
    return node.call if node else None, since[::-1]


def _is_notice(node: _Node) -> bool:
    return isinstance(node.line.detail, Notice)


def _is_same_answer(call: LoggedCall, since: list[_Node]) -> bool:
    """For a line with a call's IDs and prompt size. Tools can finish while an answer streams."""
    between = [blocks.peek(b) for n in since if n.line.link.type == "user" for b in n.line.content]
    is_sized = bool(call.usage and call.usage.prompt)
    return all(block.tool_use_id and is_sized for block in between)
