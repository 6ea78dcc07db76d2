"""Rollups must give what adding up the single calls would, for any period."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from proxy.ledger.period import DAY, HOUR, Period
from proxy.ledger.record import LEVERS, CacheMiss, Usage
from proxy.ledger.totals import GROUPINGS, Selection, Totals
from proxy.storage.store import open_books
from tests.support.ledger import NOON, book, call
from tests.support.postgres import postgres  # noqa: F401

pytestmark = pytest.mark.xdist_group("books")  # So that each ledger is filled once.

MOMENTS = [
    NOON + days * DAY + hours * HOUR + seconds
    for days in (-1, 0, 1, 2)
    for hours in (-12, 0, 5)
    for seconds in (-0.25, 0, 0.25, 299.75, 300, 1000)
] + [-1.5, 0.0]


def random_call(rng):
    def amount():
        return rng.randrange(-64, 256) / 64  # adds up exactly in any order

    miss = CacheMiss(rng.choice(["expired", "system_changed"]), rng.choice(["a b", "c"]), 9, 0.5)
    names = ("model", "requested_model", "tier", "task_class", "rule", "client", "project")
    return call(
        abs(amount()),
        at=rng.choice(MOMENTS),
        kind=rng.choice(["request", "request", "keepalive"]),
        outcome=rng.choice(["ok", "ok", "incomplete", "error", "retried"]),
        subscription=rng.random() < 0.3,
        conversation=f"talk-{rng.randrange(30)}",
        usage=Usage(*(rng.randrange(1000) for _ in range(5))),
        savings={lever: amount() for lever in LEVERS},
        miss=rng.choice([None, miss]),
        tokens_saved=rng.choice([{}, {"json": 3}, {"json": 5, "toon": 7}]),
        would_save=rng.choice([{}, {"balanced": amount()}]),
        **{name: rng.choice(["", f"{name} 1", f"{name} 2"]) for name in names},
    )


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def ledger(request, tmp_path_factory):
    """Three batches that are rolled up, and the last calls, which are not yet."""
    rng = random.Random(1)
    batches = [[random_call(rng) for _ in range(100)] for _ in range(10)]
    folder = tmp_path_factory.mktemp("ledger")
    url = "" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    book(folder, *batches, url=url)
    with open_books(folder, url) as books:
        yield books, [record for batch in batches for record in batch]


ends = st.none() | st.sampled_from(MOMENTS) | st.floats(NOON - 2 * DAY, NOON + 3 * DAY)
periods = st.tuples(ends, ends).map(lambda pair: Period(*(pair if None in pair else sorted(pair))))
selections = st.builds(Selection, periods, st.booleans())


def selected(records, selection):
    since, until = selection.period.since, selection.period.until
    return [
        record
        for record in records
        if record.subscription == selection.subscription
        and (since is None or record.at >= since)
        and (until is None or record.at < until)
    ]


def key_of(record, by):
    if by in ("day", "hour"):
        pattern = "%Y-%m-%d" if by == "day" else "%Y-%m-%dT%H:00:00Z"
        return datetime.fromtimestamp(record.at, UTC).strftime(pattern)
    return getattr(record, "task_class" if by == "class" else by)


@given(selections)
@example(Selection())
def test_every_grouping_equals_the_sum_of_its_calls(ledger, selection):
    books, records = ledger
    records = selected(records, selection)
    assert books.totals(selection) == Totals.sum(map(Totals.of, records))
    for by in GROUPINGS:
        expected = defaultdict(list)
        for record in records:
            expected[key_of(record, by)].append(Totals.of(record))
        assert books.groups(selection, by) == {k: Totals.sum(v) for k, v in expected.items()}


@given(selections)
def test_misses_formats_and_other_presets_add_up(ledger, selection):
    books, records = ledger
    misses, formats, presets = Counter(), Counter(), Counter()
    for record in selected(records, selection):
        formats.update(record.tokens_saved)
        presets.update(record.would_save)
        if miss := record.miss:
            misses[miss.cause, "" if miss.cause == "expired" else miss.where] += 1
    found = books.misses(selection)
    assert {(m.cause, m.where): (m.calls, m.tokens, m.usd) for m in found} == {
        place: (count, count * 9, count * 0.5) for place, count in misses.items()
    }
    assert found == sorted(found, key=lambda miss: -miss.usd)
    assert books.tokens_saved(selection) == dict(formats)
    assert books.would_save(selection) == dict(presets)


@given(selections)
def test_a_limit_keeps_the_dearest_conversations(ledger, selection):
    books, _ = ledger
    everything = books.groups(selection, "conversation").items()
    dearest = sorted(everything, key=lambda item: (-item[1].actual_usd, item[0]))[:3]
    assert list(books.groups(selection, "conversation", 3).items()) == dearest


def test_each_lever_is_added_up_under_its_own_name(ledger):
    books, records = ledger
    totals = books.totals(Selection())
    billed = selected(records, Selection())
    assert totals.by_lever == {lever: sum(r.savings[lever] for r in billed) for lever in LEVERS}
    assert sum(totals.by_lever.values()) == totals.saved_usd


def test_a_conversation_comes_back_in_order_of_time(ledger):
    books, records = ledger
    own = [record for record in records if record.conversation == "talk-7"]
    assert books.conversation("talk-7") == sorted(own, key=lambda record: record.at)
