"""What one run spent and saved, from the ledger."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.reporting.display import counted, dollars, share
from proxy.reporting.report import ASSUMPTION
from proxy.reporting.wording import caveats
from proxy.storage.base import StorageError
from proxy.storage.store import open_books

_LEDGER_LAG_SECONDS = 2
_POLL_SECONDS = 0.1


def run_summary(
    data_dir: Path, database: str, call_ids: Collection[str], since: float
) -> Iterator[str]:
    """The lines that `run` prints when the command has ended."""
    if not call_ids:
        yield (
            "no request came through this run's base URL. If the client has an address in its own"
            " settings, see `tokenthrift report` and `tokenthrift doctor`."
        )
        return
    try:
        records = _records(data_dir, database, call_ids, since)
    except StorageError as error:
        yield f"{counted(len(call_ids), 'request')}, but the saving is unknown: {error}"
        return
    if absent := len(call_ids) - sum(record.id in call_ids for record in records):
        yield (
            f"the ledger lacks {counted(absent, 'request')} of this run."
            " If the gateway keeps its own elsewhere, name it with --data-dir or --database."
        )
    for subscription in (False, True):
        if own := [record for record in records if record.subscription == subscription]:
            yield _bill(Totals.sum(map(Totals.of, own)), subscription)
    yield from _caveats(Totals.sum(map(Totals.of, records)))
    yield from _why_the_client_differs(records)


def _records(
    data_dir: Path, database: str, call_ids: Collection[str], since: float
) -> list[CallRecord]:
    """The run's calls, and the keep-alives that were spent on its conversations."""
    deadline = time.monotonic() + _LEDGER_LAG_SECONDS
    while True:
        with open_books(data_dir, database) as ledger:
            calls = [record for call_id in call_ids for record in ledger.find_calls(call_id, 1)]
            if len(calls) == len(call_ids) or time.monotonic() > deadline:
                return calls + [
                    record
                    for conversation in {call.conversation for call in calls}
                    for record in ledger.conversation(conversation)
                    if record.kind == "keepalive" and record.at >= since
                ]
        time.sleep(_POLL_SECONDS)


def _bill(totals: Totals, subscription: bool) -> str:
    change = abs(totals.saved_usd)
    outcome = "a loss of" if round(totals.saved_usd, 4) < 0 else "saved"
    notional = " That is notional: a subscription is not billed by the token."
    return (
        f"{counted(totals.requests, 'request')} cost {dollars(totals.actual_usd)}, against"
        f" {dollars(totals.baseline_usd)} without the gateway: {outcome} {dollars(change)}"
        f" ({share(change, totals.baseline_usd)}).{notional if subscription else ''}"
    )


def _caveats(totals: Totals) -> Iterator[str]:
    if totals.errors:
        yield f"{counted(totals.errors, 'request')} failed."
    yield from caveats(totals)
    if totals.routing_usd or totals.trimming_usd:
        yield ASSUMPTION


def _why_the_client_differs(records: list[CallRecord]) -> Iterator[str]:
    reasons = []
    answered = [r for r in records if r.kind == "request" and r.outcome in ("ok", "incomplete")]
    if routed := sum(record.model != record.requested_model for record in answered):
        reasons.append(
            "it prices every reply as the model that it asked for, and another model answered"
            f" {counted(routed, 'request')}"
        )
    if keepalives := sum(record.kind == "keepalive" for record in records):
        reasons.append(f"it does not see the gateway's {counted(keepalives, 'keep-alive')}")
    if reasons:
        yield f"The client's own cost figure, such as /cost, differs: {'; '.join(reasons)}."
