"""What was spent and saved in a period, as data, JSON and CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from proxy.ledger.holdout import MAX_SESSIONS, Comparison
from proxy.ledger.observation import Debt, Parts, Reason, Work
from proxy.ledger.period import Period, timestamp
from proxy.ledger.record import LEVERS
from proxy.ledger.sums import FILL_BANDS, ProjectMap
from proxy.ledger.totals import (
    FIGURES,
    TIME_GROUPINGS,
    CorrectionTotal,
    EffortEstimate,
    Grouping,
    MissTotal,
    Selection,
    Totals,
)
from proxy.ledger.unsettled import Unsettled
from proxy.storage.books import SqlBooks
from proxy.storage.context import SqlContextBooks
from routing_rules.errors import printable

MAX_PROJECTS = 50
MAX_FILES = 50
"""Of each project."""

FORMAT_VERSION = 1
ASSUMPTION = "Routing and trimming savings assume that the same work gets done."
EFFORT_SOURCE = (
    "The estimate for lower effort applies to each call's output cost the ratios in Anthropic's"
    " cost guide for Opus 5.5 on a SWE-bench Pro subset ($0.11 a task at low effort, $0.21 at"
    " medium, $0.29 at high), which we did not reproduce. It is in no other figure."
)

_ALL_TIME = Period()
_ESTIMATES = ("estimated", "estimated_usd")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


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
    unsplit_requests: int
    unsplit_usd: float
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
            unsplit_requests=count["unsplit"],
            unsplit_usd=count["unsplit_usd"],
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
            "unsplit_text": {"requests": self.unsplit_requests, "estimate_usd": self.unsplit_usd},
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


class Account(Struct, frozen=True):
    """The figures for one kind of billing."""

    totals: Totals
    groups: dict[str, Totals]
    misses: list[MissTotal]
    tokens_saved: dict[str, int]
    would_save: dict[str, float]
    corrections: list[CorrectionTotal]
    effort: EffortEstimate
    context: ContextReport
    holdout: Comparison | None

    @classmethod
    def read(
        cls, books: SqlBooks, selection: Selection, by: Grouping, limit: int | None, maps: bool
    ) -> Self:
        return cls(
            totals=books.totals(selection),
            groups=books.groups(selection, by, None if by in TIME_GROUPINGS else limit),
            misses=books.misses(selection),
            tokens_saved=books.tokens_saved(selection),
            would_save=books.would_save(selection),
            corrections=books.corrections(selection),
            effort=books.effort_estimate(selection),
            context=ContextReport.read(books.context, selection, maps),
            holdout=read_holdout(books.context, selection),
        )

    def to_json(self) -> dict[str, Any]:
        return _figures(self.totals) | {
            "tokens_saved_by_format": self.tokens_saved,
            "would_save": self.would_save,
            "corrections": to_builtins(self.corrections),
            "effort_estimate": asdict(self.effort) | {"source": EFFORT_SOURCE},
            "miss_causes": [asdict(miss) for miss in self.misses],
            "context": self.context.to_json(),
            "holdout": to_builtins(self.holdout),
            "groups": [{"key": key} | _figures(totals) for key, totals in self.groups.items()],
        }


class Report(Struct, frozen=True):
    """A period's figures for both kinds of billing. `report_view.render` shows it as tables."""

    period: Period
    by: Grouping
    billed: Account
    subscription: Account
    """Notional dollars, which are in none of `billed`'s figures."""
    unsettled: list[Unsettled]

    @classmethod
    def read(
        cls,
        books: SqlBooks,
        period: Period = _ALL_TIME,
        by: Grouping = "model",
        limit: int | None = None,
        maps: bool = False,
    ) -> Self:
        """`limit` keeps only the dearest groups, unless they are days or hours."""
        billed = Account.read(books, Selection(period), by, limit, maps)
        subscription = Account.read(books, Selection(period, subscription=True), by, limit, maps)
        return cls(period, by, billed, subscription, books.unsettled(period))

    def to_json(self) -> dict[str, Any]:
        since, until = self.period.since, self.period.until
        return {
            "version": FORMAT_VERSION,
            "since": None if since is None else timestamp(since),
            "until": None if until is None else timestamp(until),
            "assumption": ASSUMPTION,
            "by": self.by,
            **self.billed.to_json(),
            "subscription": self.subscription.to_json(),
            "unsettled": [asdict(call) | {"at": timestamp(call.at)} for call in self.unsettled],
        }

    def to_csv(self) -> str:
        """A row for each group and kind of billing, and no row of totals to be counted twice."""
        out = io.StringIO()
        others = list(self.billed.totals.other_levers | self.subscription.totals.other_levers)
        columns = (self.by, "billing", *FIGURES, *(f"{lever}_usd" for lever in others), *_ESTIMATES)
        out.write(",".join(columns) + "\r\n")
        # Text is always quoted, so a spreadsheet that splits on `;` finds no formula inside it.
        writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
        for billing, account in (("api", self.billed), ("subscription", self.subscription)):
            for key, totals in account.groups.items():
                saved = (totals.other_levers.get(lever, 0.0) for lever in others)
                estimates = (getattr(totals, name) for name in _ESTIMATES)
                writer.writerow((_cell(key), billing, *totals.figures, *saved, *estimates))
        return out.getvalue()


def _figures(totals: Totals) -> dict[str, Any]:
    of_levers = {f"{lever}_usd" for lever in LEVERS}
    figures = {name: getattr(totals, name) for name in FIGURES if name not in of_levers}
    figures |= {name: getattr(totals, name) for name in _ESTIMATES}
    return figures | {"by_lever": totals.by_lever}


def _cell(text: str) -> str:
    text = text if text.isprintable() else printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
