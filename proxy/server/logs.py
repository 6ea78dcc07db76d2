"""One line per upstream call, for a person or for a log collector."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any

import msgspec

from proxy.ledger.record import CallRecord
from routing_rules.errors import printable
from routing_rules.vocabulary import BATCH

log = logging.getLogger("tokenthrift")


def configure_logs(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # Never shown.
    logging._srcfile = None  # Nor is the caller. The logging manual gives this way to skip it.
    for name in ("tokenthrift", "proxy"):
        logging.getLogger(name).setLevel(logging.INFO)


def log_call(record: CallRecord) -> None:
    level = logging.DEBUG if record.rule == BATCH else logging.INFO  # A batch can have 100,000.
    log.log(level, "%s", describe(record), extra={"call": record})


def describe(record: CallRecord) -> str:
    usage = record.usage
    route = record.model
    if record.model != record.requested_model:
        route = f"{record.requested_model} -> {record.model}"
    parts = [record.id, f"{route} ({record.rule})"]
    if record.outcome != "ok":
        parts.append(f"{record.outcome}, status {record.status}")
    if usage.prompt:
        parts.append(f"{usage.prompt:,} in ({usage.cache_read / usage.prompt:.0%} cached)")
        parts.append(f"{usage.output:,} out")
        saved = record.baseline_usd - record.actual_usd
        money = f"${record.actual_usd:.4f}, {'saved' if saved >= 0 else 'extra'} ${abs(saved):.4f}"
        notional = " (notional)" if record.subscription else ""
        estimate = f" (an estimate, as {record.priced_as})" if record.priced_as else ""
        parts.append(money + notional + estimate if record.priced else "unpriced")
    if record.miss:
        parts.append(f"miss: {record.miss.cause} {record.miss.where}")
    parts.append(f"{record.duration_seconds:.1f}s")
    # Model names are the client's text, and must not be able to forge a line.
    return printable("  ".join(parts))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
        }
        if call := getattr(record, "call", None):
            line["call"] = msgspec.structs.asdict(call)
            del line["call"]["decisions"]  # Long, and `explain` has them.
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()
