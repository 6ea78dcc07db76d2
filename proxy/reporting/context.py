"""The context and holdout sections of a report, as data and JSON."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from proxy.ledger.books import Selection
from proxy.ledger.holdout import MAX_SESSIONS, Comparison
from proxy.ledger.observation import Debt, Parts, Reason, Work
from proxy.ledger.project_map import ProjectMap
from proxy.ledger.sums import FILL_BANDS
from proxy.storage.context import SqlContextBooks

MAX_PROJECTS = 50
MAX_FILES = 50
"""Of each project."""


class Trims(Struct, frozen=True):
    events: int
    tokens: int
    usd: float


class ContextReport(Struct, frozen=True):
    requests: int
    conversations: int
    mean_fill: float | None
    requests_by_fill: dict[str, int]
    prompt_tokens: Parts
    work: Work
    compactions: int
    linked_compactions: int
    """Those with rounds on record before them."""
    before: Work
    after: Work
    debt: Debt
    advised: dict[str, int]
    trims: dict[str, Trims]
    tokens_trimmed: int
    reread_usd: float
    projects: list[ProjectMap] | None = None
    """None unless they were asked for."""

    @classmethod
    def read(cls, books: SqlContextBooks, selection: Selection, with_maps: bool = False) -> Self:
        groups = _grouped(books.figures(selection))
        count, bands = groups["count"], {band: groups["fill"][band] for band in FILL_BANDS}
        return cls(
            requests=count["requests"],
            conversations=count["conversations"],
            mean_fill=count["fill"] / sum(bands.values()) if any(bands.values()) else None,
            requests_by_fill=bands,
            prompt_tokens=Parts(**groups["parts"]),
            work=Work(**groups["all"]),
            compactions=count["compactions"],
            linked_compactions=count["linked_compactions"],
            before=Work(**groups["before"]),
            after=Work(**groups["after"]),
            debt=Debt(**groups["debt"]),
            advised={reason: groups["advice"][reason] for reason in get_args(Reason)},
            trims={
                name: Trims(events, groups["trim_tokens"][name], groups["trim_usd"][name])
                for name, events in sorted(groups["trims"].items())
            },
            tokens_trimmed=count["tokens_trimmed"],
            reread_usd=count["reread_usd"],
            projects=_maps(books, selection) if with_maps else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "requests": self.requests,
            "conversations": self.conversations,
            "window_fill": {"mean": self.mean_fill, "requests": self.requests_by_fill},
            "prompt_tokens": asdict(self.prompt_tokens),
            "work": _work(self.work),
            "compaction_tax": {
                "compactions": self.compactions,
                "linked": self.linked_compactions,
                "before": _work(self.before),
                "after": _work(self.after),
            },
            "debt": asdict(self.debt),
            "advised_to_start_afresh": self.advised,
            "trims": msgspec.to_builtins(self.trims),
            "tokens_trimmed": self.tokens_trimmed,
            "reread_usd": self.reread_usd,
        } | ({} if self.projects is None else {"projects": msgspec.to_builtins(self.projects)})


def read_holdout(books: SqlContextBooks, selection: Selection) -> Comparison | None:
    """The holdout comparison, or None if no session was assigned to an arm."""
    holdout = books.sessions(selection, "holdout", MAX_SESSIONS)
    treated = books.sessions(selection, "treated", MAX_SESSIONS)
    return Comparison.of(holdout, treated) if holdout or treated else None


def _grouped(figures: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(int))
    for key, value in figures.items():
        group, _, name = key.partition(".")
        is_whole = "usd" not in key and key != "count.fill"
        groups[group][name] = round(value) if is_whole else value
    return groups


def _maps(books: SqlContextBooks, selection: Selection) -> list[ProjectMap]:
    return [
        ProjectMap.of(project, books.entries(selection, project, MAX_FILES), books.toolset)
        for project in books.projects(selection, MAX_PROJECTS)
    ]


def _work(work: Work) -> dict[str, Any]:
    return asdict(work) | work.measures
