"""Context, rework, trims and the holdout as Prometheus series. docs/metrics.md lists them."""

from collections import defaultdict
from sys import getsizeof
from typing import get_args, get_type_hints

from proxy.ledger.holdout import Session
from proxy.ledger.observation import Observation, Parts, Reason, Work
from proxy.ledger.record import CallRecord, TrimEvent
from proxy.ledger.sums import Schemas, figures_of, project_of, server_of, session_part_of, shares
from proxy.reporting.metrics.series import MAX_LABEL_LENGTH, NONE, OTHER, Names, Registry, Tally
from proxy.sized_cache import SizedCache
from routing_rules.errors import printable

MAX_TOOLS = 500
"""Pairs of a project and a tool."""

_MAX_PROJECTS = 100
_MAX_UNSPREAD = 1000
_TOOLSETS_BYTES = 16 * 2**20
_TOOL_BYTES = 100
_FILL_BUCKETS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_ARMS = ("holdout", "treated")
_DEBTS = ("file", "text")
_STRATEGIES = get_args(get_type_hints(TrimEvent)["strategy"])
_TOOL_LABELS: dict[str, list[str]] = {"project": [OTHER], "server": [OTHER], "tool": [OTHER]}


class _Dollars:
    def __init__(self, registry: Registry, prefix: str) -> None:
        def usd(name: str, meaning: str, **labels: list[str] | tuple[str, ...]) -> Tally:
            return registry.tally(f"{prefix}{name}_usd", meaning, **labels)

        self.debt = usd("context_debt", "Spent on what a project already had.", kind=_DEBTS)
        self.rereads = usd("trim_reread", "Spent on fetching cleared results again.")
        self.use = usd("tool_use", "Calls and their results, when first sent.", **_TOOL_LABELS)
        self.schemas = usd("tool_schema", "Tool schemas, on every request.", **_TOOL_LABELS)
        self.arms = usd("arm_spend", "Spend by holdout arm.", arm=_ARMS)
        self.trims = registry.signed(
            f"{prefix}trim", "Trims, on the call that made them", strategy=_STRATEGIES
        )


class ContextMetrics:
    def __init__(self, registry: Registry) -> None:
        self._dollars = _Dollars(registry, ""), _Dollars(registry, "notional_")
        self._projects = Names((), _MAX_PROJECTS)
        self._tools: dict[tuple[str, str], tuple[str, str, str]] = {}
        self._toolsets: SizedCache[bytes, Schemas] = SizedCache(
            _TOOLSETS_BYTES, lambda tools: sum(_TOOL_BYTES + getsizeof(name) for name, _ in tools)
        )
        self._unspread: dict[tuple[bool, str, bytes], float] = defaultdict(float)

        tally, events = registry.tally, Work.__struct_fields__
        parts = tally("context_tokens", "Prompt tokens by part.", part=Parts.__struct_fields__)
        work = tally("tool_events", "Tool rounds, and what happened in them.", event=events)
        sides = tally(
            "compaction_events",
            "The same, around compactions.",
            side=("before", "after"),
            event=events,
        )
        debt = tally("context_debt_tokens", "Taken in again by a project.", kind=_DEBTS)
        advice = tally("advised_requests", "Advice to start afresh.", reason=get_args(Reason))
        trims = tally("trims", "Trims made.", strategy=_STRATEGIES)
        trimmed = tally("trimmed_tokens", "Prompt tokens that trims kept out.")
        self._series: dict[str, tuple[Tally, tuple[str, ...]]] = {
            "count.compactions": (tally("compactions", "Compactions seen."), ()),
            "count.tokens_trimmed": (trimmed, ()),
            **{f"parts.{name}": (parts, (name,)) for name in Parts.__struct_fields__},
            **{f"all.{name}": (work, (name,)) for name in events},
            **{f"{s}.{name}": (sides, (s, name)) for s in ("before", "after") for name in events},
            **{f"debt.{kind}_tokens": (debt, (kind,)) for kind in _DEBTS},
            **{f"advice.{reason}": (advice, (reason,)) for reason in get_args(Reason)},
            **{f"trims.{strategy}": (trims, (strategy,)) for strategy in _STRATEGIES},
        }
        self._arms = tally(
            "arm_events", "What each holdout arm did.", arm=_ARMS, event=Session._fields[1:]
        )
        self._calls = tally("tool_calls", "Calls of each tool.", **_TOOL_LABELS)
        self._last_used = registry.gauge(
            "tool_last_used_timestamp_seconds", "When each tool was last called.", *_TOOL_LABELS
        )
        self._fill = registry.histogram(
            "window_fill_ratio",
            "A prompt's untrimmed size, as a share of the window.",
            _FILL_BUCKETS,
        )

    def observe(self, record: CallRecord) -> None:
        dollars, seen = self._dollars[record.subscription], record.context
        if record.arm:
            usd, *counts = session_part_of(record)
            dollars.arms.add(usd, record.arm)
            for event, count in zip(Session._fields[1:], counts, strict=True):
                self._arms.add(count, record.arm, event)
        if seen is None or record.outcome == "retried":
            return
        for name, amount in figures_of(record):
            if amount and (series := self._series.get(name)):
                series[0].add(amount, *series[1])
        if seen.window:
            self._fill.observe(seen.size / seen.window)
        if seen.debt:
            dollars.debt.add(seen.debt.file_usd, "file")
            dollars.debt.add(seen.debt.text_usd, "text")
        for trim in record.trims:
            dollars.trims.add(-trim.usd, trim.strategy)
        dollars.rereads.add(record.reread_usd)
        self._observe_tools(record, seen)

    def spread_schemas(self) -> None:
        """Share each toolset's cost among its tools: for a scrape, and not on every request."""
        for (subscription, project, toolset), usd in self._unspread.items():
            for tool, share in shares(self._toolsets.get(toolset) or [("", 1)]):
                self._dollars[subscription].schemas.add(usd * share, *self._labels(project, tool))
        self._unspread.clear()

    def _observe_tools(self, record: CallRecord, seen: Observation) -> None:
        project = self._projects[project_of(record)]
        for tool in (*seen.called, *(use.tool for use in seen.uses if not use.was_counted)):
            labels = self._labels(project, tool)
            self._calls.add(1, *labels)
            self._last_used.labels(*labels).set(record.at)
        for use in seen.uses:
            labels = self._labels(project, use.tool)
            self._dollars[record.subscription].use.add(use.tokens * seen.usd_per_new_token, *labels)
        if seen.schemas:
            self._toolsets[seen.toolset] = seen.schemas
        if seen.toolset:
            self._unspread[record.subscription, project, seen.toolset] += seen.schemas_usd
            if len(self._unspread) > _MAX_UNSPREAD:
                self.spread_schemas()

    def _labels(self, project: str, tool: str) -> tuple[str, str, str]:
        if labels := self._tools.get((project, tool)):
            return labels
        if len(self._tools) >= MAX_TOOLS:
            return OTHER, OTHER, OTHER
        name = printable(tool[:MAX_LABEL_LENGTH])
        labels = self._tools[project, tool] = project, server_of(name) or NONE, name or NONE
        return labels
