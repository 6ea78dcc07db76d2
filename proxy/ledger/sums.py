"""What each call adds to the stored context sums and to the metrics."""

from collections.abc import Iterator
from typing import Literal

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
    return record.project or (record.context.stand_in if record.context else "")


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
    for use in seen.uses:
        usd = use.tokens * seen.usd_per_new_token
        yield MapEntry("tool", use.tool, 1, int(use.failed), 0, 0, use.tokens, usd, at)
        if use.file:
            reread, edit = int(use.access == "reread"), int(use.access == "edit")
            yield MapEntry(
                "file", use.file.hex(), 1, 0, reread, edit, use.tokens, usd, at, use.path
            )
    if debt := seen.debt:
        yield MapEntry("debt", "files", tokens=debt.file_tokens, usd=debt.file_usd, last_at=at)
        yield MapEntry("debt", "text", tokens=debt.text_tokens, usd=debt.text_usd, last_at=at)


def session_part_of(record: CallRecord) -> Session:
    """What a call adds to its session's totals. Keep-alives and side calls add only dollars."""
    seen = _observation(record)
    if seen is None or record.role in ("side_call", "safety_check"):
        return Session(record.actual_usd)
    work = seen.work or Work()
    return Session(
        record.actual_usd, int(seen.opens), 1, int(seen.user_turn), work.calls, work.errors
    )


def _observation(record: CallRecord) -> Observation | None:
    return None if record.outcome == "retried" else record.context
