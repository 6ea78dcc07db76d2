"""One call explained: what was decided, against which options, and what it cost."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from proxy.ledger.period import timestamp
from proxy.ledger.record import CallRecord, Decision
from proxy.ledger.totals import Totals
from proxy.reporting.display import dollars, plain, saving, table
from proxy.reporting.report import ASSUMPTION, EFFORT_SOURCE, FORMAT_VERSION
from proxy.reporting.wording import corrected

_PLACES = 6
_KINDS = {"request": "Request", "keepalive": "Keep-alive", "shadow": "Shadow call"}
_OUTCOMES = {
    "ok": "ok",
    "error": "error",
    "incomplete": "incomplete: more may have been billed than is booked",
    "retried": "refused, and retried by the gateway",
}


def to_json(record: CallRecord) -> dict[str, Any]:
    """Every field, including those that storage leaves out for being at their default."""
    return {
        "version": FORMAT_VERSION,
        **_in_full(record),
        "savings": Totals.of(record).by_lever,
        "saved_usd": record.baseline_usd - record.actual_usd,
        "effort_estimate_source": EFFORT_SOURCE if record.effort else None,
    }


def render(record: CallRecord) -> RenderableType:
    blocks = [_facts(_identity(record)), *map(_decision, record.decisions), _facts(_usage(record))]
    blocks.append(_money(record) if record.priced else Text("Unpriced: the model has no price."))
    if record.priced_as:
        blocks.append(plain(f"These dollars are an estimate, at the prices of {record.priced_as}."))
    if record.effort and record.priced:
        estimate = (
            f"Lower effort saved an estimated {dollars(record.effort_estimate_usd, _PLACES)}."
        )
        blocks.append(Group(Text(estimate), Text(EFFORT_SOURCE, style="dim")))
    if record.savings.get("routing"):
        blocks.append(Text(ASSUMPTION, style="dim"))
    return Group(*[part for block in blocks for part in (Text(), block)][1:])


def _in_full(value: Any) -> Any:
    if isinstance(value, Struct):
        return {name: _in_full(field) for name, field in asdict(value).items()}
    return [_in_full(item) for item in value] if isinstance(value, tuple) else value


def _facts(facts: Iterator[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts:
        if value:
            grid.add_row(name, plain(value))
    return grid


def _identity(record: CallRecord) -> Iterator[tuple[str, str]]:
    yield _KINDS[record.kind], record.id
    yield "Time", timestamp(record.at)
    status = f"status {record.status}" if record.status else "no answer from upstream"
    yield "Outcome", f"{_OUTCOMES[record.outcome]} ({status})"
    if usd := record.unreported_usd:
        yield (
            "Unreported",
            f"an estimated {dollars(usd, _PLACES)}, which is in no total",
        )
    yield "Took", f"{record.duration_seconds:.2f} s; {record.added_seconds * 1e3:.1f} ms added"
    yield "Conversation", record.conversation
    yield "Client", f"{record.client} ({record.role.replace('_', ' ')})"
    yield "Project", record.project
    yield "Key", record.key
    yield "Team", record.team
    yield "Workload", record.workload
    for approval in record.approvals:
        given = f"by {approval.by} at {timestamp(approval.at)}, past the gate {approval.gate}"
        yield "Approved", f"{given} ({approval.reason}). {approval.note}".strip()
    yield "Billing", "subscription: the dollars are notional" if record.subscription else ""
    yield "Class", record.task_class
    yield "Rule", record.rule
    yield "Rules revision", record.rules_revision
    yield "Asked for", record.requested_model
    yield "Sent to", f"{record.model} ({record.tier})" if record.tier else record.model
    yield "Escalation", record.escalation.replace("_", " ")
    yield "Effort", record.effort and f"lowered to {record.effort}"
    yield "Corrects", corrected(record.correction)
    yield "Withdrawn", ", ".join(record.withdrawn)
    yield "At loss limit", ", ".join(record.limited)
    yield "Upstream fault", record.upstream_fault
    if record.dropped_thinking:
        yield "Thinking", "upstream was allowed to drop blocks bound to a different conversation"


def _decision(decision: Decision) -> RenderableType:
    parts: list[RenderableType] = [plain(decision.reason)]
    if decision.options:
        options = table("Option", figures=("Expected cost",))
        options.add_column("Terms", overflow="fold")
        for option in decision.options:
            chosen = option.name == decision.choice
            terms = [f"{name} {dollars(usd, _PLACES)}" for name, usd in option.terms.items()]
            options.add_row(
                plain(f"{option.name} (chosen)", "bold") if chosen else plain(option.name),
                "ruled out" if option.usd is None else dollars(option.usd, _PLACES),
                Text("\n").join(plain(line) for line in (*terms, option.note) if line),
            )
        parts.append(options)
    heading = f"{decision.topic.replace('_', ' ').capitalize()}: {decision.choice}"
    return Group(plain(heading, "bold"), Padding(Group(*parts), (0, 0, 0, 2), expand=False))


def _usage(record: CallRecord) -> Iterator[tuple[str, str]]:
    usage = record.usage
    predicted = record.predicted_cache_read
    yield "Input", f"{usage.input:,} tokens"
    expected = "" if predicted is None else f" (predicted {predicted:,})"
    yield "Cache read", f"{usage.cache_read:,}{expected}"
    yield "Cache write", f"{usage.cache_write_5m:,} for 5m, {usage.cache_write_1h:,} for 1h"
    yield "Output", f"{usage.output:,}"
    yield "Kept out", ", ".join(f"{n:,} by {name}" for name, n in record.tokens_saved.items())
    if record.context and (usd := record.context.unsplit_usd):
        estimate = f"would have saved an estimated {dollars(usd, _PLACES)}"
        yield "Shared text", f"putting it first, in a block of its own, {estimate}"
    if miss := record.miss:
        cause = miss.cause.replace("_", " ") + (f" ({miss.where})" if miss.where else "")
        yield "Cache miss", f"{cause}: {miss.tokens:,} tokens, {dollars(miss.usd, _PLACES)} extra"


def _money(record: CallRecord) -> Table:
    money = table("", figures=("Dollars",))
    money.add_row("Without the gateway", dollars(record.baseline_usd, _PLACES))
    money.add_row("Spent", dollars(record.actual_usd, _PLACES))
    money.add_row("Saved", saving(record.baseline_usd - record.actual_usd, _PLACES), style="bold")
    for lever, usd in Totals.of(record).by_lever.items():
        money.add_row(f"  {lever.replace('_', ' ')}", saving(usd, _PLACES))
    if spared := record.keepalive_return_usd:
        money.add_row("Of that, spared by keep-alives", saving(spared, _PLACES))
    for preset, usd in record.would_save.items():
        money.add_row(plain(f"{preset} would have saved"), saving(usd, _PLACES))
    return money
