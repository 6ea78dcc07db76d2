"""Claude Code transcripts. A file is read once to index it, and again when its time comes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from proxy.jsonl import Skip, ignore
from proxy.replay import blocks
from proxy.replay.formats.transcript_log import Call, read_calls
from proxy.replay.formats.usage import client_caching
from proxy.replay.recording import (
    ASSUMED_GAP_SECONDS,
    PROJECT_HEADER,
    Answer,
    Exchange,
    Message,
    Prompt,
    Recording,
)

SOURCE = "claude-code"


@dataclass(frozen=True, slots=True)
class _Thread:
    """The calls of one agent in one file."""

    path: Path
    name: str
    times: dict[str, float]
    times_assumed: bool


def read(paths: Iterable[Path], skip: Skip) -> Iterator[Recording]:
    threads = [thread for path in paths for thread in _threads(path, skip)]
    # A resumed or forked session opens with a copy of its original, which ended first.
    threads.sort(key=lambda thread: (min(thread.times.values()), max(thread.times.values())))
    seen: set[str] = set()
    for thread in threads:
        times = {call: at for call, at in thread.times.items() if call not in seen}
        seen.update(times)
        if times:
            yield Recording(
                id=thread.name,
                source=SOURCE,
                format="transcript",
                times=list(times.values()),
                exchanges=partial(_exchanges, thread.path, times),
                times_assumed=thread.times_assumed,
            )


def _threads(path: Path, skip: Skip) -> Iterator[_Thread]:
    by_name: dict[str, list[Call]] = defaultdict(list)
    for call in read_calls(path, skip):
        by_name[f"{call.session}/{call.agent}" if call.agent else call.session].append(call)
    for name, calls in by_name.items():
        known = [call.at for call in calls if call.at is not None]
        at = (known[0] if known else path.stat().st_mtime) - ASSUMED_GAP_SECONDS
        times = {}
        for call in calls:
            at = times[call.id] = at + ASSUMED_GAP_SECONDS if call.at is None else max(at, call.at)
        yield _Thread(path, name, times, times_assumed=len(known) < len(calls))


def _exchanges(path: Path, times: Mapping[str, float]) -> Iterator[Exchange]:
    calls = read_calls(path, ignore)
    prompts = _prompts(calls)
    played = [call for call in calls if call.id in times]
    if not played:
        return
    opening = played[0]
    while opening.previous:
        opening = opening.previous
    system = _unrecorded_prefix(opening)
    project = _project_folder(path)
    caching = client_caching([call.usage for call in played], unknown="5m")
    for call, client_cache in zip(played, caching, strict=True):
        headers = {"user-agent": "claude-cli (replay)", "x-claude-code-session-id": call.session}
        headers[PROJECT_HEADER] = project
        if call.agent:
            headers["x-claude-code-agent-id"] = call.agent
        stop_reason = call.stop_reason or blocks.stop_reason_of(call.answer)
        yield Exchange(
            at=times[call.id],
            model=call.model,
            prompt=Prompt(system, prompts[call]),
            answer=Answer(call.answer, stop_reason, call.usage.output if call.usage else 0),
            headers=headers,
            client_cache=client_cache,
            usage=call.usage,
        )


def _project_folder(path: Path) -> str:
    """Claude Code keeps PROJECT/SESSION.jsonl, and PROJECT/SESSION/subagents/AGENT.jsonl."""
    folder = path.absolute().parent
    return (folder.parent.parent if folder.name == "subagents" else folder).name


def _prompts(calls: Iterable[Call]) -> dict[Call, list[Message]]:
    prompts: dict[Call, list[Message]] = {}
    for call in calls:
        if call.previous is None:
            prompts[call] = [Message("user", call.turn)]
        elif call.previous.answer:
            answer = Message("assistant", call.previous.answer)
            prompts[call] = [*prompts[call.previous], answer, Message("user", call.turn)]
        else:
            # Interrupted while thinking, so two user turns meet.
            *earlier, last = prompts[call.previous]
            prompts[call] = [*earlier, Message("user", [*last.blocks, *call.turn])]
    return prompts


def _unrecorded_prefix(opening: Call) -> list[bytes]:
    """Stands for the system prompt and tools, which a transcript leaves out."""
    tokens = opening.usage.prompt - blocks.visible_tokens(opening.turn) if opening.usage else 0
    if tokens <= 0:
        return []
    # Two digits, so that sessions with the same set-up share a cache entry, as they did.
    return [blocks.text_block(blocks.filler(round(tokens, 2 - len(str(tokens)))))]
