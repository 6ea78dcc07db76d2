"""What was spent and saved in a period, as data, JSON and CSV."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args

import msgspec
from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from proxy.ledger.filters import BILLINGS, Filter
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
from proxy.reporting.spreadsheet import csv_header, csv_rows
from proxy.reporting.trials import StudySummary, read_studies
from proxy.storage.books import EVERY_CALL, SqlBooks
from proxy.storage.context import SqlContextBooks
from proxy.storage.scan import FilteredBooks, GroupSums, Scan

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

PRUNED = "(pruned)"

GroupKey = str | tuple[str, ...]
"""A group's value, or its value for each of several groupings."""

_ALL_TIME = Period()
_ESTIMATES = ("estimated", "estimated_usd")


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
    budget_usd: dict[int, float]
    """By context budget, the estimated saving. One that no conversation reached is left out."""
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
            budget_usd=dict(sorted((int(n), usd) for n, usd in groups["budget_usd"].items())),
            projects=_maps(books, selection) if with_maps else None,
        )

    @property
    def cheapest_budget(self) -> tuple[int, float] | None:
        """Its tokens and its saving, or None if having no budget was cheapest."""
        gains = ((tokens, usd) for tokens, usd in self.budget_usd.items() if usd > 0)
        return max(gains, key=lambda pair: pair[1], default=None)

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
            "budgets": {
                "cheapest_tokens": self.cheapest_budget and self.cheapest_budget[0],
                "estimate_usd": {str(tokens): usd for tokens, usd in self.budget_usd.items()},
            },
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
    groups: dict[GroupKey, Totals]
    misses: list[MissTotal]
    tokens_saved: dict[str, int]
    would_save: dict[str, float]
    corrections: list[CorrectionTotal]
    effort: EffortEstimate
    context: ContextReport
    holdout: Comparison | None
    pruned: Totals | None = None
    """If calls were read one by one: the period's that retention has removed, unfiltered."""

    @classmethod
    def read(
        cls, books: SqlBooks, selection: Selection, by: Grouping, limit: int | None, maps: bool
    ) -> Self:
        groups = books.groups(selection, by, None if by in TIME_GROUPINGS else limit)
        return cls(
            totals=books.totals(selection),
            groups=dict(groups.items()),
            misses=books.misses(selection),
            tokens_saved=books.tokens_saved(selection),
            would_save=books.would_save(selection),
            corrections=books.corrections(selection),
            effort=books.effort_estimate(selection),
            context=ContextReport.read(books.context, selection, maps),
            holdout=read_holdout(books.context, selection),
        )

    def to_json(self, by: Sequence[Grouping] = ()) -> dict[str, Any]:
        def named(key: GroupKey) -> dict[str, Any]:
            if isinstance(key, str):
                return {"key": key}
            return {"key": " / ".join(key), "keys": dict(zip(by, key, strict=True))}

        pruned = {} if self.pruned is None else {"pruned": figures_as_json(self.pruned)}
        return figures_as_json(self.totals) | {
            "tokens_saved_by_format": self.tokens_saved,
            "would_save": self.would_save,
            "corrections": to_builtins(self.corrections),
            "effort_estimate": asdict(self.effort) | {"source": EFFORT_SOURCE},
            "miss_causes": [asdict(miss) for miss in self.misses],
            "context": self.context.to_json(),
            "holdout": to_builtins(self.holdout),
            "groups": [named(key) | figures_as_json(totals) for key, totals in self.groups.items()],
            **pruned,
        }


class Report(Struct, frozen=True):
    """A period's figures for both kinds of billing. `report_view.render` shows it as tables."""

    period: Period
    by: Grouping
    billed: Account
    subscription: Account
    """Notional dollars, which are in none of `billed`'s figures."""
    unsettled: list[Unsettled]
    then_by: tuple[Grouping, ...] = ()
    where: Filter = Filter()
    outstanding: Sequence[Unsettled] = ()
    """Batches whose results have yet to be read."""
    studies: list[StudySummary] = []
    """As they stand now, whatever the period."""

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
        report = cls(period, by, billed, subscription, books.unsettled(period))
        outstanding, studies = books.outstanding_batches(period), read_studies(books, time.time())
        return replace(report, outstanding=outstanding, studies=studies)

    @classmethod
    def scan(
        cls,
        books: SqlBooks,
        period: Period,
        by: Sequence[Grouping],
        where: Filter,
        limit: int | None = None,
        maps: bool = False,
    ) -> Self:
        """Like `read`, for several groupings or a filter. It reads every call in the period."""
        calls, sums, filtered = Scan(books, period, where), GroupSums(by), FilteredBooks(books.db)
        for batch in calls:
            sums.add(batch)
            if where:
                filtered.add(batch)

        def account(subscription: bool) -> Account:
            groups, pruned = (
                _in_order(sums.groups[subscription], by, limit),
                calls.pruned(subscription),
            )
            if pruned.has_calls and not where:
                key = (PRUNED,) * len(by)
                groups[key] = Totals.sum([groups.get(key, Totals()), pruned])
            selection = Selection(period, subscription)
            rest = Account.read(filtered if where else books, selection, EVERY_CALL, None, maps)
            keyed = {key if len(by) > 1 else key[0]: totals for key, totals in groups.items()}
            return replace(rest, groups=keyed, pruned=pruned)

        unsettled = books.unsettled(period)
        report = cls(period, by[0], account(False), account(True), unsettled, tuple(by[1:]), where)
        return replace(report, outstanding=books.outstanding_batches(period))

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return self.by, *self.then_by

    def to_json(self) -> dict[str, Any]:
        return heading_as_json(self.period, self.where) | {
            "by": ",".join(self.groupings),
            **self.billed.to_json(self.groupings),
            "subscription": self.subscription.to_json(self.groupings),
            "unsettled": unsettled_as_json(self.unsettled),
            "outstanding_batches": batches_as_json(self.outstanding),
            **({"shadow": to_builtins(self.studies)} if self.studies else {}),
        }

    def to_csv(self) -> str:
        """A row for each group and kind of billing, and no row of totals to be counted twice."""
        others = list(self.billed.totals.other_levers | self.subscription.totals.other_levers)
        return csv_header((*self.groupings, "billing", *figure_columns(others))) + csv_rows(
            (*values_of(key), billing, *figure_cells(totals, others))
            for billing, account in zip(BILLINGS, (self.billed, self.subscription), strict=True)
            for key, totals in account.groups.items()
        )


def values_of(key: GroupKey) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def figure_columns(other_levers: Sequence[str]) -> tuple[str, ...]:
    return *FIGURES, *(f"{lever}_usd" for lever in other_levers), *_ESTIMATES


def figure_cells(totals: Totals, other_levers: Sequence[str]) -> tuple[float, ...]:
    """The values of `figure_columns`."""
    saved = (totals.other_levers.get(lever, 0.0) for lever in other_levers)
    return *totals.figures, *saved, *(getattr(totals, name) for name in _ESTIMATES)


def heading_as_json(period: Period, where: Filter) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "since": None if period.since is None else timestamp(period.since),
        "until": None if period.until is None else timestamp(period.until),
        "assumption": ASSUMPTION,
    } | ({"where": where.values} if where else {})


def unsettled_as_json(calls: Sequence[Unsettled]) -> list[dict[str, Any]]:
    return [asdict(call) | {"at": timestamp(call.at)} for call in calls]


def batches_as_json(batches: Sequence[Unsettled]) -> list[dict[str, Any]]:
    return [
        {"id": batch.conversation, "created_at": timestamp(batch.at), "requests": batch.calls}
        for batch in batches
    ]


def figures_as_json(totals: Totals) -> dict[str, Any]:
    of_levers = {f"{lever}_usd" for lever in LEVERS}
    figures = {name: getattr(totals, name) for name in FIGURES if name not in of_levers}
    figures |= {name: getattr(totals, name) for name in _ESTIMATES}
    return figures | {"by_lever": totals.by_lever}


def _in_order(
    groups: dict[tuple[str, ...], Totals], by: Sequence[Grouping], limit: int | None
) -> dict[tuple[str, ...], Totals]:
    """By time if that is a grouping, and then dearest first. `limit` is as for `Report.read`."""
    times = [at for at, name in enumerate(by) if name in TIME_GROUPINGS]
    keys = sorted(groups, key=lambda key: ([key[at] for at in times], -groups[key].actual_usd, key))
    return {key: groups[key] for key in keys[: None if times else limit]}
