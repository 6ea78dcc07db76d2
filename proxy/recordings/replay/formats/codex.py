"""Codex rollouts, read as the Messages requests that the gateway would have made of them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
from msgspec import Struct

from proxy.jsonl import Skip, ignore, parse_lines
from proxy.ledger.record import Usage
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.logged_call import Head, LoggedCall, turn_after
from proxy.recordings.replay.formats.sessions import Files, LogFormat, SessionIndex
from proxy.recordings.replay.formats.usage import Tokens, epoch_seconds
from proxy.recordings.replay.recording import PROJECT_HEADER, Recording

SOURCE = "codex"

_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_NOT_IN_AN_ID = re.compile(r"[^\w-]", re.ASCII)


class _Counts(Struct):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0


class _Info(Struct):
    last_token_usage: _Counts | None = None
    total_token_usage: Any = None


class _Part(Struct):
    text: str = ""


class _Item(Struct):
    """The members of any line's payload."""

    type: str = ""
    id: Any = None
    role: str = ""
    content: str | list[_Part] | None = None
    call_id: str = ""
    name: str = ""
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    info: _Info | None = None
    model: Any = None
    cwd: Any = None
    message: Any = None
    base_instructions: Any = None
    forked_from_id: Any = None
    num_turns: Tokens = 0


class _Line(Struct):
    type: str
    payload: _Item
    timestamp: datetime | None = None


_decode = msgspec.json.Decoder(_Line).decode


def read(paths: Iterable[Path], skip: Skip, left_out: Counter[str]) -> Iterator[Recording]:
    projects: dict[Path, str] = {}
    headers = partial(_headers, projects)
    index = SessionIndex(LogFormat("codex", SOURCE, _read_again, headers, _scale_of, "none"))
    for path in paths:
        rollout = _Rollout(path, skip)
        projects[path] = rollout.project
        index.add((path,), rollout.calls)
        left_out += rollout.left_out
    return index.recordings()


def _read_again(files: Files) -> list[LoggedCall]:
    return _Rollout(files[0], ignore).calls


def _headers(projects: dict[Path, str], files: Files, call: LoggedCall) -> dict[str, str]:
    agent = {"user-agent": "codex (replay)", "session-id": call.session}
    return agent | {PROJECT_HEADER: projects[files[0]]}


def _scale_of(model: str) -> float:
    """OpenAI counts in the vocabulary that the simulator starts from."""
    return 1 / blocks.TOKENS_PER_O200K


class _Rollout:
    """A flat list of items. A `token_count` ends a response, often after its tools' output."""

    def __init__(self, path: Path, skip: Skip) -> None:
        self.calls: list[LoggedCall] = []
        self.left_out: Counter[str] = Counter()
        self.project = ""
        self._session, self._model = path.name.partition(".")[0], ""
        self._head: Head | None = None
        self._previous: LoggedCall | None = None
        self._open: LoggedCall | None = None
        self._said: list[bytes] = []
        self._results: dict[str, bytes] = {}
        self._asked_at: float | None = None
        self._total: Any = None
        self._origin = ""
        """The session that the calls were first made in, which a fork's copies share."""
        self._before_turns: list[LoggedCall | None] = []
        lines = [line for _, line in parse_lines(path, _decode, skip)]
        self._has_counts = any(line.payload.info for line in lines)
        for line in lines:
            self._add(line.type, line.payload, epoch_seconds(line.timestamp))

    def _add(self, kind: str, item: _Item, at: float | None) -> None:
        if kind == "session_meta" and self._head is None:
            self._session = str(item.id or self._session)
            self._origin = str(item.forked_from_id or self._session)
            self.project = PureWindowsPath(str(item.cwd or "")).name
            given = item.base_instructions
            text = given.get("text") if isinstance(given, dict) else given
            self._head = Head(tuple(blocks.as_blocks(str(text or ""))), ())
        elif kind == "turn_context":
            self._model = str(item.model or self._model)
        elif kind == "compacted":
            self.left_out["Codex compactions, whose own call is not in the log"] += 1
            self._previous = self._open = None
            self._said, self._asked_at = blocks.as_blocks(str(item.message or "")), at
        elif kind == "response_item":
            self._add_item(item, at)
        elif item.type == "user_message":
            self._before_turns.append(self._previous)
        elif item.type == "thread_rolled_back" and item.num_turns and self._before_turns:
            self._previous = self._before_turns[-min(item.num_turns, len(self._before_turns))]
            del self._before_turns[-item.num_turns :]
            self._open, self._said = None, []
        elif item.info and item.info.last_token_usage:
            self._count(item.info.last_token_usage, item.info.total_token_usage)

    def _add_item(self, item: _Item, at: float | None) -> None:
        call_id = _NOT_IN_AN_ID.sub("_", item.call_id)
        if item.type == "reasoning":
            self._answering(at).thinking_tokens = 0
        elif item.type in _CALLS:
            given = {"input": item.arguments or item.input or item.action}
            call = {"type": "tool_use", "id": call_id, "name": item.name or "shell", "input": given}
            self._answering(at).answer.append(msgspec.json.encode(call))
        elif item.type == "message" and item.role == "assistant":
            self._answering(at).answer += _texts(item.content)
        elif item.type == "message":
            # A developer message is not the person's, and must not be classified as their task.
            self._said += _texts(item.content, is_typed=item.role == "user")
            self._open, self._asked_at = None, at
        elif item.type.removesuffix("_output") in _CALLS:
            self._results[call_id] = blocks.tool_result(call_id, _output_text(item.output))
            self._open, self._asked_at = self._open if self._has_counts else None, at
        else:
            self.left_out[f"Codex items of the type {item.type[:40]}"] += 1

    def _answering(self, at: float | None) -> LoggedCall:
        if self._open is None:
            turn = turn_after(self._previous, self._results, self._said)
            name, asked_at = f"{self._session}/{len(self.calls)}", self._asked_at or at
            call = LoggedCall(name, self._session, "", asked_at, self._model, self._previous, turn)
            call.head, call.reply_id = self._head, (self._origin, "")
            self.calls.append(call)
            self._open = self._previous = call
            self._said, self._results = [], {}
        return self._open

    def _count(self, counts: _Counts, total: Any) -> None:
        is_repeat, self._total = total is not None and total == self._total, total
        if not is_repeat and (call := self._previous) and call.usage is None:
            # OpenAI's cache says nothing of what Claude's would have held.
            call.usage = Usage(input=counts.input_tokens, output=counts.output_tokens)
            self._open = None


def _texts(content: str | list[_Part] | None, is_typed: bool = True) -> list[bytes]:
    texts = [content] if isinstance(content, str) else [part.text for part in content or ()]
    wrapped = (t if is_typed else f"<system-reminder>{t}</system-reminder>" for t in texts if t)
    return [blocks.text_block(text) for text in wrapped]


def _output_text(output: Any) -> str:
    if isinstance(output, list):
        return "\n".join(str(part.get("text", "")) for part in output if isinstance(part, dict))
    return output if isinstance(output, str) else msgspec.json.encode(output).decode()
