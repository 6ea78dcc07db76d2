"""Claude Code transcripts: a log for each session, and in newer versions for each subagent."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from proxy.jsonl import Skip, ignore, parse_lines
from proxy.recordings.replay.formats.logged_call import LoggedCall
from proxy.recordings.replay.formats.sessions import Files, LogFormat, SessionIndex
from proxy.recordings.replay.formats.transcript_lines import Link
from proxy.recordings.replay.formats.transcript_log import read_session
from proxy.recordings.replay.models import tokenizer_scale
from proxy.recordings.replay.recording import PROJECT_HEADER, Recording

SOURCE = "claude-code"

_HINTS = {"fork": "auxiliary", "compaction": "compaction"}
_decode_link = msgspec.json.Decoder(Link).decode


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


def _opening(path: Path) -> Link:
    links = (link for _, link in parse_lines(path, _decode_link, ignore))
    return next((link for link in links if link.uuid), Link(""))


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


_FORMAT = LogFormat(
    "transcript",
    SOURCE,
    read_again=lambda files: read_session(files, ignore).calls,
    headers=_headers,
    scale_of=tokenizer_scale,
    usual_cache="5m",
)
