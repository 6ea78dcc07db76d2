"""The view of rot and rework, with one project's tools and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from proxy.ledger.period import Period
from proxy.ledger.sums import FileStats, ProjectMap, ToolStats, unused_first
from proxy.reporting.page.address import Address
from proxy.reporting.page.billing import Billing
from proxy.reporting.page.tables import FIRST_ROWS, MOST_ROWS, Table, rows_to_read
from proxy.reporting.report import ContextReport
from proxy.storage.books import SqlBooks


@dataclass(frozen=True, slots=True)
class ProjectTables:
    map: ProjectMap
    servers: Table[ToolStats]
    tools: Table[ToolStats]
    files: Table[FileStats]

    @classmethod
    def of(cls, address: Address, project: ProjectMap) -> Self:
        return cls(
            project,
            _unused_first(address, "servers", project.servers),
            _unused_first(address, "tools", project.tools),
            Table.of(address, "files", project.files),
        )


def _unused_first(address: Address, name: str, tools: Sequence[ToolStats]) -> Table[ToolStats]:
    """Even closed, the table has every row with a tool that was never called."""
    unused = sum(tool.never_called > 0 for tool in tools)
    return Table.of(address, name, unused_first(tools), min(unused + FIRST_ROWS, MOST_ROWS))


@dataclass(frozen=True, slots=True)
class ContextPage:
    billing: Billing
    context: ContextReport
    projects: Table[str]
    project: ProjectTables | None
    """The one asked for, or else the costliest. None if it had no calls."""

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period) -> Self:
        billing, books = Billing.read(ledger, address, period), ledger.context
        projects = books.projects(billing.selection, rows_to_read(address, "projects"))
        name, shown = address.project or next(iter(projects), ""), None
        if entries := books.entries(billing.selection, name, rows_to_read(address, "files")):
            shown = ProjectTables.of(address, ProjectMap.of(name, entries, books.toolset))
        context = ContextReport.read(books, billing.selection)
        return cls(billing, context, Table.of(address, "projects", projects), shown)
