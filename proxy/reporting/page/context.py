"""What the context page shows: a period's rot and rework, and one project's map."""

from dataclasses import dataclass
from typing import Self

from proxy.ledger.books import Selection
from proxy.ledger.period import Period
from proxy.ledger.project_map import ProjectMap
from proxy.reporting.context import MAX_FILES, MAX_PROJECTS, ContextReport
from proxy.reporting.page.address import Address
from proxy.storage.books import SqlBooks


@dataclass(frozen=True, slots=True)
class ContextPage:
    notional: bool
    context: ContextReport
    projects: list[str]
    map: ProjectMap | None
    """Of the project asked for, or else the dearest. None if it had no calls."""

    @classmethod
    def read(cls, books: SqlBooks, address: Address, period: Period) -> Self:
        selection = Selection(period, address.billing == "subscription")
        context = ContextReport.read(books.context, selection)
        if not context.requests and not address.billing:
            apart = ContextReport.read(books.context, Selection(period, subscription=True))
            if apart.requests:
                selection, context = Selection(period, subscription=True), apart
        projects = books.context.projects(selection, MAX_PROJECTS)
        project = address.project or next(iter(projects), "")
        entries = books.context.entries(selection, project, MAX_FILES)
        shown = ProjectMap.of(project, entries, books.context.toolset) if entries else None
        return cls(selection.subscription, context, projects, shown)
