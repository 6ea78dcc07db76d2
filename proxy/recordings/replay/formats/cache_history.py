"""What recorded `usage` shows of the cache, beyond what the logged messages explain."""

from proxy.ledger.record import MissCause
from proxy.prompt.blocks import FIVE_MINUTES, ONE_HOUR
from proxy.recordings.replay.formats.logged_call import LoggedCall
from proxy.recordings.replay.recording import CacheEvent, ClientCache, RecordedMiss

_SMALLEST_MISS = 1024
_DIAGNOSED: dict[str, MissCause] = {
    "tools_changed": "tools_changed",
    "system_changed": "system_changed",
    "messages_changed": "history_changed",
}


def miss_of(call: LoggedCall, lifetime: ClientCache) -> RecordedMiss | None:
    """How much a call did not read of what the one before it had cached, and why."""
    previous = call.previous
    if call.is_relayed or not (previous and previous.usage and call.usage):
        return None
    cached = previous.usage.cache_read + previous.usage.cache_write
    tokens = min(cached, call.usage.prompt) - call.usage.cache_read
    if tokens < _SMALLEST_MISS:
        return None
    if call.model != previous.model:
        return RecordedMiss("model_changed", tokens)
    if cause := _DIAGNOSED.get(call.diagnosis):
        return RecordedMiss(cause, tokens)
    return RecordedMiss("expired" if _is_late(call, lifetime) else "unexplained", tokens)


def event_of(call: LoggedCall, miss: RecordedMiss | None, lifetime: ClientCache) -> CacheEvent:
    if call.previous is None:
        return "opening"
    if miss and miss.cause in ("expired", "model_changed"):
        return "cold"
    if miss:
        return "changed"
    return "outlived" if _is_late(call, lifetime) and not call.is_relayed else "none"


def _is_late(call: LoggedCall, lifetime: ClientCache) -> bool:
    before = call.previous.at if call.previous else None
    seconds = ONE_HOUR if lifetime == "1h" else FIVE_MINUTES
    return before is not None and call.at is not None and call.at - before >= seconds
