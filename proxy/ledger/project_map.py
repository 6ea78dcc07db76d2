"""The tools, MCP servers and files that one project's agents use."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from msgspec import Struct

from proxy.ledger.sums import MapEntry

Schemas = Sequence[tuple[str, int]]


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
    # With calls whose tool was not seen, as in a server-held thread, none can be called unused.
    for tool in tools.values():
        if not tool.calls and "" not in tools:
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
