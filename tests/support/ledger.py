"""Call records for tests of the books."""

import asyncio
import itertools
from datetime import datetime

from proxy.ledger.record import CallRecord
from proxy.storage.store import open_store

_ids = itertools.count()


def utc(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


NOON = utc("2026-12-10T12:00")


def call(actual=0.0, **fields):
    """A record whose baseline is what its savings imply."""
    defaults = {
        "id": f"call-{next(_ids)}",
        "at": NOON,
        "tenant": "tenant",
        "conversation": "talk",
        "actual_usd": actual,
        "baseline_usd": actual + sum(fields.get("savings", {}).values()),
    }
    return CallRecord(**defaults | fields)


def book(folder, *batches, url=""):
    """Commits each list of records to the ledger in `folder`, or at `url`."""

    async def write():
        store = open_store(folder, url)
        for batch in batches:
            await store.commit(batch, {}, NOON)
        await store.aclose()

    asyncio.run(write())
