import asyncio
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from proxy.ledger.period import DAY, Period
from proxy.ledger.record import Decision, Option, Usage
from proxy.ledger.totals import Selection
from proxy.ledger.unsettled import Unsettled
from proxy.storage import schema, sqlite, sqlite_file
from proxy.storage.base import RewriteRecord, State, StorageError
from proxy.storage.store import memory_store, open_books, open_store
from tests.support.ledger import NOON, book, call
from tests.support.outside import ROOT
from tests.support.postgres import database_url, postgres  # noqa: F401

JSON, TOON = RewriteRecord("json/1", b"one"), RewriteRecord("toon/1", b"two")


@pytest.fixture(params=["file", "memory", "postgresql"])
def url(request):
    if request.param == "postgresql":
        return request.getfixturevalue("database_url")
    return "" if request.param == "file" else None


@pytest.fixture
async def store(url, tmp_path):
    opened = memory_store() if url is None else open_store(tmp_path, url)
    yield opened
    await opened.aclose()


def requests_in(store):
    with store.books() as books:
        return books.totals(Selection()).requests


async def state_of(store, key):
    return (await store.load_states([key])).get(key)


async def tidied(store):
    if store._tidying:
        await store._tidying


def sql(folder, statement):
    with closing(sqlite3.connect(folder / sqlite.FILE_NAME, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def test_the_first_writer_of_a_rewrite_wins(store):
    first, second = await asyncio.gather(
        store.claim_rewrites({b"a": JSON}, NOON),
        store.claim_rewrites({b"a": TOON, b"b": TOON}, NOON),
    )
    assert first[b"a"] in (JSON, TOON)
    assert second == first | {b"b": TOON}
    assert await store.claim_rewrites({b"b": JSON}, NOON + 1) == {b"b": TOON}
    assert await store.find_rewrites([b"a", b"absent"], NOON) == first


async def test_a_withdrawn_rewrite_stays_a_decision_to_leave_the_block(store):
    await store.claim_rewrites({b"a": JSON, b"b": JSON}, NOON)
    await store.withdraw_rewrites([b"a"])
    standing = await store.claim_rewrites({b"a": TOON, b"b": TOON}, NOON)
    assert standing == {b"a": RewriteRecord(), b"b": JSON}


async def test_a_long_history_is_found_whole(store):
    proposed = {n.to_bytes(4): JSON for n in range(1234)}
    assert await store.claim_rewrites(proposed, NOON) == proposed
    assert await store.find_rewrites(proposed, NOON) == proposed


async def test_an_id_is_booked_once_and_states_are_replaced(store):
    records = [call() for _ in range(300)]
    await store.commit(records, {b"k": State(b"old")}, NOON)
    await store.commit(records, {b"k": State(b"new")}, NOON)
    assert requests_in(store) == 300
    assert await state_of(store, b"k") == b"new"
    assert await state_of(store, b"absent") is None


async def test_a_state_never_replaces_one_that_had_got_further(store):
    await store.commit([], {b"k": State(b"later", 2)}, NOON)
    await store.commit([], {b"k": State(b"late to arrive", 1)}, NOON + 1)
    assert await state_of(store, b"k") == b"later"


async def test_a_call_is_unsettled_until_it_is_booked_whichever_arrives_first(store):
    notes = [Unsettled(name, NOON, "talk", "model") for name in ("a", "b", "c")]
    await store.commit([call(id="a")], {}, NOON)
    await store.commit([], {}, NOON, notes)
    await store.commit([call(id="b")], {}, NOON, notes)
    with store.books() as books:
        assert books.unsettled(Period()) == notes[2:]
        assert books.unsettled(Period(since=NOON + 1)) == []


async def test_a_record_comes_back_as_it_went_in(store):
    options = (Option("1h", 0.1 + 0.2, {"write": 1e-9}), Option("5m", float("inf")), Option("no"))
    record = call(0.3, decisions=(Decision("cache_lifetime", "1h", "why", options),))
    await store.commit([record], {}, NOON)
    with store.books() as books:
        assert books.find_calls(record.id, 1) == [record]


async def test_any_text_from_a_client_can_be_booked(store):
    names = ["'); DROP TABLE calls; --", "nul\0", "bad \udcff", "x" * 10_000]
    await store.commit([call(project=name, conversation=name[:9]) for name in names], {}, NOON)
    with store.books() as books:
        projects = set(books.groups(Selection(), "project"))
    assert projects == {names[0], "nul\ufffd", "bad \ufffd", "x" * 255 + "…"}


@pytest.mark.parametrize(
    "fields",
    [{"actual": float("nan")}, {"usage": Usage(output=10**30)}, {"at": 1e18}, {"role": "other"}],
)
async def test_a_record_that_would_spoil_the_books_is_refused(store, fields):
    with pytest.raises(StorageError, match="cannot book call 'bad'"):
        await store.commit([call(), call(id="bad", **fields)], {b"k": State(b"state")}, NOON)
    assert (requests_in(store), await state_of(store, b"k")) == (0, None)


async def test_a_commit_that_fails_leaves_nothing_and_spares_those_beside_it(store):
    commits = [
        store.commit([call()], {b"k": State(None if n == 25 else b"v")}, NOON) for n in range(50)
    ]
    results = await asyncio.gather(*commits, return_exceptions=True)
    assert [n for n, result in enumerate(results) if isinstance(result, StorageError)] == [25]
    assert requests_in(store) == 49


async def test_cancelling_the_caller_or_closing_loses_no_commit(tmp_path):
    store = open_store(tmp_path)
    with closing(sqlite3.connect(tmp_path / sqlite.FILE_NAME)) as other:
        other.execute("BEGIN IMMEDIATE")  # holds the commits back, but not the event loop
        tasks = [asyncio.create_task(store.commit([call()], {}, NOON)) for _ in range(20)]
        await asyncio.sleep(0)
        assert all(task.cancel() for task in tasks)
    await store.aclose()
    assert requests_in(store) == 20
    with pytest.raises(StorageError, match="is closed"):
        await state_of(store, b"k")


async def test_old_states_are_pruned_and_rewrites_are_kept(store):
    await store.claim_rewrites({b"a": JSON}, NOON)
    await store.commit([call()], {b"old": State(b"1"), b"used": State(b"1")}, NOON)
    await tidied(store)
    await store.commit([], {b"used": State(b"2")}, NOON + 29 * DAY)
    await tidied(store)
    assert await state_of(store, b"old") == b"1"
    await store.commit([], {}, NOON + 31 * DAY)
    await tidied(store)
    assert (await state_of(store, b"old"), await state_of(store, b"used")) == (None, b"2")
    assert await store.find_rewrites([b"a"], NOON + 31 * DAY) == {b"a": JSON}
    assert requests_in(store) == 1


async def test_use_of_a_rewrite_is_noted_but_finding_it_needs_no_write(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.01)
    store = open_store(tmp_path)
    await store.claim_rewrites({b"a": JSON}, NOON)
    with closing(sqlite3.connect(tmp_path / sqlite.FILE_NAME)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await store.find_rewrites([b"a"], NOON + DAY) == {b"a": JSON}
        with pytest.raises(StorageError, match=r"tokenthrift\.db: database is locked"):
            await store.claim_rewrites({b"b": JSON}, NOON)
    await store.find_rewrites([b"a"], NOON + 2 * DAY)
    await store.aclose()
    assert sql(tmp_path, "SELECT used_at FROM rewrites") == [(NOON + 2 * DAY,)]


async def test_a_reader_sees_one_moment_while_the_gateway_writes(store):
    await store.commit([call()], {}, NOON)
    with store.books() as books:
        await store.commit([call() for _ in range(300)], {}, NOON)
        assert books.totals(Selection()).requests == 1
    assert requests_in(store) == 301


@pytest.mark.parametrize("url", ["file", "postgresql"], indirect=True)
async def test_stores_opened_at_once_share_one_ledger(tmp_path, url):
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(open_store, [tmp_path / "new"] * 4, [url] * 4))
    await asyncio.gather(*(s.commit([call()], {}, NOON) for s in stores for _ in range(200)))
    assert len({s.salt for s in stores}) == 1
    assert len(stores[0].salt) == 32
    assert requests_in(stores[0]) == 800
    assert all(s.shared for s in stores)
    await asyncio.gather(*(s.aclose() for s in stores))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and file modes")
def test_what_was_committed_survives_kill_9_in_private_files(tmp_path):
    script = """
import asyncio, os, pathlib, sys
from proxy.storage.base import RewriteRecord, State
from proxy.storage.store import memory_store, open_store
from proxy.storage.store import SqlStore
from tests.support.ledger import call
async def main():
    store = open_store(pathlib.Path(sys.argv[1]))
    await store.claim_rewrites({b"a": RewriteRecord("json/1", b"one")}, 0)
    for _ in range(300):
        await store.commit([call()], {b"salt": State(store.salt)}, 0)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    folder = tmp_path / "my data?#%20"
    killed = subprocess.run([sys.executable, "-c", script, folder], cwd=ROOT, umask=0)
    assert killed.returncode == -signal.SIGKILL
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    with open_books(folder) as books:
        assert books.totals(Selection()).requests == 300

    async def reopen():
        store = open_store(folder)
        assert await state_of(store, b"salt") == store.salt
        assert await store.find_rewrites([b"a"], 0) == {b"a": JSON}
        await store.aclose()

    asyncio.run(reopen())


@pytest.mark.parametrize("url", ["file", "postgresql"], indirect=True)
def test_a_migration_runs_once_and_a_newer_ledger_is_refused(tmp_path, url, monkeypatch):
    book(tmp_path, [call()], url=url)
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ("CREATE TABLE added (a TEXT)",)))
        with pytest.raises(StorageError, match="older tokenthrift"), open_books(tmp_path, url):
            pass
        book(tmp_path, [call()], url=url)
        book(tmp_path, [call()], url=url)
        with open_books(tmp_path, url) as books:
            assert books.totals(Selection()).requests == 3
    with pytest.raises(StorageError, match="newer tokenthrift"):
        open_store(tmp_path, url)
    with pytest.raises(StorageError, match="newer tokenthrift"), open_books(tmp_path, url):
        pass


@pytest.mark.parametrize("message", ["another program's database", "not a database"])
def test_a_file_that_is_not_ours_is_left_untouched(tmp_path, message):
    path = tmp_path / sqlite.FILE_NAME
    if message == "not a database":
        path.write_text("some notes\n" * 100)
    else:
        sql(tmp_path, "CREATE TABLE theirs (a)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=message):
        open_store(tmp_path)
    assert path.read_bytes() == before


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"file.data"):
        open_store(tmp_path / "file" / "data")


def test_a_large_backlog_is_rolled_up_at_once_so_that_reports_stay_quick(tmp_path):
    book(tmp_path, [call(1.0) for _ in range(2000)])
    with closing(sqlite3.connect(tmp_path / "tokenthrift.db")) as db:
        assert db.execute("SELECT count(*) FROM not_rolled_up").fetchone()[0] < 256
