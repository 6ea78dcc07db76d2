"""What each call adds to the context sums and the metrics, and a project's map of those sums."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import astuple

from proxy.ledger.holdout import Session
from proxy.ledger.observation import Debt, Observation, Parts, Work
from proxy.ledger.record import CallRecord

FILL_BANDS = ("0-25%", "25-50%", "50-75%", "75-100%")
MapEntryKind = Literal["project", "tool", "file", "toolset", "debt"]

_PARTS = tuple(f"parts.{name}" for name in Parts.__struct_fields__)
_DEBT = tuple(f"debt.{name}" for name in Debt.__struct_fields__)
_BANDS = tuple(f"fill.{band}" for band in FILL_BANDS)
_WORK = {
    phase: tuple(f"{phase}.{name}" for name in Work.__struct_fields__)
    for phase in ("all", "before", "after")
}

Schemas = Sequence[tuple[str, int]]


class MapEntry(Struct, gc=False):
    """The sums for one project, tool, file, toolset or kind of debt."""

    kind: MapEntryKind
    name: str
    calls: int = 0
    """For a project or a toolset, its requests; for a file, its reads and edits."""
    errors: int = 0
    rereads: int = 0
    edits: int = 0
    tokens: int = 0
    usd: float = 0.0
    last_at: float = 0.0
    path: str = ""

    def add(self, other: "MapEntry") -> None:
        self.calls += other.calls
        self.errors += other.errors
        self.rereads += other.rereads
        self.edits += other.edits
        self.tokens += other.tokens
        self.usd += other.usd
        self.last_at = max(self.last_at, other.last_at)
        self.path = self.path or other.path


def project_of(record: CallRecord) -> str:
    return record.project or record.stand_in or (record.context.stand_in if record.context else "")


def figures_of(record: CallRecord) -> Iterator[tuple[str, float]]:
    """The amounts that a call adds, named `group.figure`. Zeros may be left out."""
    seen = _observation(record)
    if seen is None:
        return
    yield "count.requests", 1
    yield "count.conversations", seen.opens
    yield from zip(_PARTS, astuple(seen.parts), strict=True)
    if seen.window:
        fill = seen.size / seen.window
        yield _BANDS[sum(fill > edge for edge in (0.25, 0.5, 0.75))], 1
        yield "count.fill", fill
    if seen.work:
        yield from zip(_WORK["all"], astuple(seen.work), strict=True)
        if seen.after_compaction:
            yield from zip(_WORK["after"], astuple(seen.work), strict=True)
    if (before := seen.before_compaction) is not None:
        yield "count.compactions", 1
        yield "count.linked_compactions", before.rounds > 0
        yield from zip(_WORK["before"], astuple(before), strict=True)
    if seen.debt:
        yield from zip(_DEBT, astuple(seen.debt), strict=True)
    for reason in seen.advice:
        yield f"advice.{reason}", 1
    if seen.unsplit_usd:
        yield "count.unsplit", 1
        yield "count.unsplit_usd", seen.unsplit_usd
    for budget, usd in seen.budget_usd:
        yield f"budget_usd.{budget}", usd
    for trim in record.trims:
        yield f"trims.{trim.strategy}", 1
        yield f"trim_tokens.{trim.strategy}", trim.tokens
        yield f"trim_usd.{trim.strategy}", trim.usd
    if record.tokens_trimmed:
        yield "count.tokens_trimmed", record.tokens_trimmed
        yield "count.reread_usd", record.reread_usd


def entries_of(record: CallRecord) -> Iterator[MapEntry]:
    seen, at = _observation(record), record.at
    if seen is None:
        return
    yield MapEntry("project", "", 1, tokens=seen.size, usd=record.actual_usd, last_at=at)
    if seen.toolset:
        tokens, usd = seen.parts.schemas, seen.schemas_usd
        yield MapEntry("toolset", seen.toolset.hex(), 1, tokens=tokens, usd=usd, last_at=at)
    for tool in seen.called:
        yield MapEntry("tool", tool, 1, last_at=at)
    for use in seen.uses:
        usd = use.tokens * seen.usd_per_new_token
        calls = int(not use.was_counted)
        yield MapEntry("tool", use.tool, calls, int(use.failed), 0, 0, use.tokens, usd, at)
        if use.file:
            reread, edit = int(use.access == "reread"), int(use.access == "edit")
            name = use.file.hex()
            yield MapEntry("file", name, 1, 0, reread, edit, use.tokens, usd, at, use.path)
    if debt := seen.debt:
        yield MapEntry("debt", "files", tokens=debt.file_tokens, usd=debt.file_usd, last_at=at)
        yield MapEntry("debt", "text", tokens=debt.text_tokens, usd=debt.text_usd, last_at=at)


def session_part_of(record: CallRecord) -> Session:
    """What a call adds to its session's totals. Keep-alives and side calls add only dollars."""
    seen = _observation(record)
    if seen is None or record.role in ("side_call", "safety_check"):
        return Session(record.actual_usd)
    work = seen.work or Work()
    conversations, user_turns = int(seen.opens), int(seen.user_turn)
    return Session(record.actual_usd, conversations, 1, user_turns, work.calls, work.errors)


def _observation(record: CallRecord) -> Observation | None:
    return None if record.outcome == "retried" else record.context


class ToolStats(Struct):
    """The use and cost of one tool, or of all one MCP server's tools."""

    name: str
    tools: int = 1
    never_called: int = 0
    """How many of them were offered, and paid for, without a call."""
    calls: int = 0
    errors: int = 0
    tokens: int = 0
    use_usd: float = 0.0
    """What the calls and their results cost when first sent."""
    schema_usd: float = 0.0
    never_called_usd: float = 0.0
    last_used_at: float | None = None


def unused_first(tools: Sequence[ToolStats]) -> list[ToolStats]:
    """Those that were never called, then servers with such a tool, then the rest."""
    return sorted(tools, key=lambda tool: (tool.never_called < tool.tools, not tool.never_called))


class FileStats(Struct, frozen=True):
    id: str
    path: str | None
    """Known only under capture and in replay."""
    reads: int
    rereads: int
    edits: int
    tokens: int
    usd: float
    last_used_at: float

    @classmethod
    def of(cls, entry: MapEntry) -> Self:
        counts = entry.calls - entry.edits, entry.rereads, entry.edits, entry.tokens
        return cls(entry.name, entry.path or None, *counts, entry.usd, entry.last_at)


class ProjectMap(Struct, frozen=True):
    """One project's spend by tool, MCP server and file, each list costliest first."""

    project: str
    requests: int
    actual_usd: float
    file_debt_usd: float
    text_debt_usd: float
    never_called_usd: float
    tools: list[ToolStats]
    servers: list[ToolStats]
    files: list[FileStats]

    @classmethod
    def of(
        cls, project: str, entries: Sequence[MapEntry], toolset: Callable[[str], Schemas]
    ) -> Self:
        whole = next(entry for entry in entries if entry.kind == "project")
        debt = {entry.name: entry.usd for entry in entries if entry.kind == "debt"}
        tools = tools_in(entries, toolset)
        return cls(
            project=project,
            requests=whole.calls,
            actual_usd=whole.usd,
            file_debt_usd=debt.get("files", 0.0),
            text_debt_usd=debt.get("text", 0.0),
            never_called_usd=sum(tool.never_called_usd for tool in tools),
            tools=tools,
            servers=_servers(tools),
            files=[FileStats.of(entry) for entry in entries if entry.kind == "file"],
        )


def server_of(tool: str) -> str:
    """The server in a tool name such as `mcp__SERVER__TOOL`, or "" for any other name."""
    prefix, _, rest = tool.partition("__")
    return rest.partition("__")[0] if prefix == "mcp" else ""


def shares(schemas: Schemas) -> Iterator[tuple[str, float]]:
    total = max(sum(tokens for _, tokens in schemas), 1)
    return ((name, tokens / total) for name, tokens in schemas)


def tools_in(entries: Sequence[MapEntry], toolset: Callable[[str], Schemas]) -> list[ToolStats]:
    tools = {
        e.name: ToolStats(e.name, 1, 0, e.calls, e.errors, e.tokens, e.usd, last_used_at=e.last_at)
        for e in entries
        if e.kind == "tool"
    }
    for entry in entries:
        if entry.kind == "toolset":
            for name, share in shares(toolset(entry.name)):
                tools.setdefault(name, ToolStats(name)).schema_usd += entry.usd * share
    # With calls whose tool was not seen, as in a thread begun elsewhere, none can be called unused.
    knows_every_call = "" not in tools or not tools[""].calls
    for tool in tools.values():
        if tool.last_used_at is None and knows_every_call:
            tool.never_called, tool.never_called_usd = 1, tool.schema_usd
    return _costliest_first(tools)


def _servers(tools: Sequence[ToolStats]) -> list[ToolStats]:
    servers: dict[str, ToolStats] = {}
    for tool in tools:
        if name := server_of(tool.name):
            server = servers.setdefault(name, ToolStats(name, tools=0))
            for field in ToolStats.__struct_fields__[1:-1]:
                setattr(server, field, getattr(server, field) + getattr(tool, field))
            if tool.last_used_at is not None:
                server.last_used_at = max(server.last_used_at or 0.0, tool.last_used_at)
    return _costliest_first(servers)


def _costliest_first(tools: dict[str, ToolStats]) -> list[ToolStats]:
    return sorted(tools.values(), key=lambda tool: (-tool.use_usd - tool.schema_usd, tool.name))
