"""The stored sums give the same answers as the calls, however those were batched."""

import random

import msgspec
import pytest

from proxy.ledger.observation import Debt, Observation, Parts, ToolUse, Work
from proxy.ledger.period import DAY, HOUR, Period
from proxy.ledger.totals import Selection
from proxy.reporting.report import ContextReport, read_holdout
from proxy.storage import rollups
from proxy.storage.store import memory_store, open_store
from tests.support.ledger import NOON, call
from tests.support.postgres import database_url, postgres  # noqa: F401

SELECTIONS = [
    Selection(),
    Selection(subscription=True),
    Selection(Period(NOON + 5 * HOUR, NOON + 3 * DAY)),
    Selection(Period(NOON + HOUR, NOON + 2 * HOUR)),
]


def traffic(count=600):
    """Amounts are multiples of a power of two, so that sums are exact in any order."""
    rng = random.Random(0)
    for number in range(count):
        session, file = rng.randrange(80), rng.randrange(70)
        seen = Observation(
            window=1024,
            parts=Parts(*(rng.randrange(200) for _ in range(5))),
            opens=rng.random() < 0.3,
            user_turn=rng.random() < 0.4,
            toolset=b"set",
            schemas=(("Read", 1), ("mcp__a\0__b", 3)) if number == 0 else (),
            schemas_usd=0.25,
            uses=(ToolUse("Read", 8, False, "read", bytes([file]), f"{file}.py"),),
            usd_per_new_token=1 / 64,
            work=Work(1, 2, errors=rng.randrange(2)),
            debt=Debt(5, 0, 0.5),
        )
        yield call(
            rng.randrange(64) / 8,
            at=NOON + number * 600,
            project=f"p{session % 3}",
            subscription=session % 7 == 0,
            arm=("holdout", "treated")[session % 2],
            session=str(session),
            context=seen,
        )


def answers(store):
    with store.books() as books:
        reports = [ContextReport.read(books.context, each, with_maps=True) for each in SELECTIONS]
        arms = [read_holdout(books.context, each) for each in SELECTIONS]
    return msgspec.to_builtins([reports, arms])


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_rolled_up_and_waiting_calls_read_alike(tmp_path, request, monkeypatch, database):
    records = list(traffic())
    url = request.getfixturevalue("database_url") if database == "postgresql" else ""
    batched, waiting = open_store(tmp_path, url), memory_store()
    for start in range(0, len(records), 50):
        await batched.commit(records[start : start + 50], {}, NOON)
    monkeypatch.setattr(rollups, "catch_up", lambda *_: 0)
    await waiting.commit(records, {}, NOON)
    late = list(traffic(30))[1:]
    for store in (batched, waiting):
        await store.commit(late, {}, NOON)

    found, expected = answers(batched), answers(waiting)
    await batched.aclose()
    await waiting.aclose()
    assert found == expected
    period = SELECTIONS[2].period
    inside = [r for r in records + late if period.since <= r.at < period.until]
    assert found[0][2]["requests"] == sum(not record.subscription for record in inside)
