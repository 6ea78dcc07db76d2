"""With the database down, hanging or full, traffic flows and the books catch up."""

import asyncio
import errno

import pytest

from proxy.gateway import ledger_writer
from proxy.simulator import Fault
from proxy.storage import postgres as driver
from proxy.storage import retrying
from proxy.storage.base import UnreachableError
from proxy.storage.spool import Spool
from tests.support.agent import DESIGN, Agent, results_in, table
from tests.support.books import command, report, report_when
from tests.support.gateway import until
from tests.support.postgres import PASSWORD


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retrying, "GRACE_SECONDS", 0.0)


async def with_a_rewrite(node):
    agent = Agent(node)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table(), calls="list_orders")
    assert results_in(agent.sent) != [table()]
    return agent


async def heard_by(node):
    await node.server.store.catch_up()


async def until_ready(*nodes):
    async with asyncio.timeout(30):
        for node in nodes:
            while (await node.get("/readyz")).status != 200:  # noqa: ASYNC110
                await asyncio.sleep(0.05)


async def caught_up(node, url, requests):
    figures = await report_when(lambda f: f["requests"] == requests, node.data_dir, url)
    assert figures["actual_usd"] == pytest.approx(node.simulator.total_usd)
    assert (figures["unsettled"], node.refusals) == ([], [])


async def test_a_restart_is_waited_out(start, postgres, database_url, monkeypatch):
    monkeypatch.setattr(retrying, "GRACE_SECONDS", 60.0)
    a, b = await start(database_url, "lossless")
    agent = await with_a_rewrite(a)
    postgres.crash()
    agent.rig = b
    await asyncio.gather(agent.give(table(start=1)), asyncio.to_thread(postgres.start))
    assert table(start=1) not in results_in(agent.sent)
    await caught_up(a, database_url, 3)


async def test_in_a_long_outage_known_rewrites_are_kept_on_every_node_and_none_is_made(
    start, postgres, database_url, impatient, caplog
):
    a, b = await start(database_url, "lossless")
    agent = await with_a_rewrite(a)
    [known] = results_in(agent.sent)
    await heard_by(b)
    postgres.crash()
    for step, agent.rig in enumerate((b, a), 1):
        await agent.give(table(start=step), calls="list_orders")
    during = [known, table(start=1), table(start=2)]
    assert results_in(agent.sent) == during
    assert [(await a.get(path)).status for path in ("/healthz", "/readyz", "/")] == [200, 503, 503]
    page = (await a.get("/")).raw.decode()
    await b.stop()  # Its backlog is on disk, for its next start.

    await asyncio.to_thread(postgres.start)
    await b.restart("lossless", database=database_url)
    await until_ready(a, b)
    agent.rig = b
    await agent.give(table(start=3))
    assert results_in(agent.sent)[:3] == during
    assert results_in(agent.sent)[3] != table(start=3)
    await caught_up(a, database_url, 5)
    await until(lambda: not [*a.data_dir.glob("backlog/*/*"), *b.data_dir.glob("backlog/*/*")])
    assert "will have to catch up" in caplog.text
    assert PASSWORD not in caplog.text + page


async def test_a_database_that_hangs_holds_no_request_for_ever(
    start, postgres, database_url, impatient, monkeypatch
):
    [node] = await start(database_url, "lossless", count=1)
    agent = await with_a_rewrite(node)
    [known] = results_in(agent.sent)
    with monkeypatch.context() as patch, postgres.frozen():
        patch.setattr(driver, "PATIENCE_SECONDS", 0.3)
        await asyncio.wait_for(agent.give(table(start=1)), 20)
    assert results_in(agent.sent) == [known, table(start=1)]
    await caught_up(node, database_url, 3)


async def test_a_claim_that_landed_unanswered_is_taken_back(start, url, impatient, monkeypatch):
    a, b = await start(url, "lossless")
    agent = Agent(a)
    await agent.say(DESIGN, calls="list_orders")
    database = a.server.store.database
    write = database.write

    async def unanswered(work, **options):
        await write(work, **options)
        raise UnreachableError("the answer was lost")

    with monkeypatch.context() as patch:
        patch.setattr(database, "write", unanswered)
        await agent.give(table())
    await until_ready(a)
    await a.server.store.catch_up()
    agent.rig = b
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [table()]
    await caught_up(a, url, 3)


async def fill_the_disk(node, monkeypatch):
    """SQLite refuses every write, and no file can be made. Returns the way to free it."""

    def no_space(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def read_only(flag):
        pragma = f"PRAGMA query_only = {flag}"
        await node.server.store.database.read(lambda db: db.execute(pragma).fetchall())

    monkeypatch.setattr(Spool, "_begin", no_space)
    await read_only(1)
    return lambda: read_only(0)


async def test_on_a_full_disk_the_books_wait_in_memory(start, monkeypatch):
    [node] = await start("", "lossless", count=1)
    agent = await with_a_rewrite(node)
    [known] = results_in(agent.sent)
    await node.restart("lossless")
    free = await fill_the_disk(node, monkeypatch)
    await agent.give(table(start=1))
    assert (await node.get("/readyz")).status == 503
    await free()
    await caught_up(node, "", 3)
    await node.restart("lossless")
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [known, table(start=1)]


async def test_what_the_backlog_cannot_hold_is_reported_as_a_gap(start, monkeypatch):
    monkeypatch.setattr(ledger_writer, "MAX_WAITING_ENTRIES", 2)
    [node] = await start("", "lossless", count=1)
    free = await fill_the_disk(node, monkeypatch)
    for _ in range(5):
        await Agent(node).say(DESIGN)
    await free()
    figures = await report_when(lambda f: f["unsettled"], node.data_dir)
    assert (figures["requests"], [gap["calls"] for gap in figures["unsettled"]]) == (2, [3])
    assert "3 calls unsettled" in (await command("report", data_dir=node.data_dir)).stdout


async def test_a_call_is_listed_from_before_it_is_sent(start, url):
    [node] = await start(url, "lossless", count=1)
    node.simulator.fail_next(Fault(hang=True))
    asking = asyncio.create_task(Agent(node).say(DESIGN))
    await until(lambda: node.simulator.calls)
    [listed] = (await report(node.data_dir, url))["unsettled"]
    asking.cancel()
    figures = await report_when(lambda f: f["requests"], node.data_dir, url)
    assert (figures["unsettled"], node.records[0].id) == ([], listed["id"])


async def test_a_backlog_file_that_was_cut_short_gives_what_it_has(
    start, impatient, postgres, database_url
):
    [node] = await start(database_url, "lossless", count=1)
    postgres.crash()
    for _ in range(2):
        await Agent(node).say(DESIGN)
    await node.stop()
    files = list(node.data_dir.glob("backlog/*/*"))
    assert {path.stat().st_mode & 0o077 for path in files} == {0}
    last = max(files, key=lambda path: path.stat().st_mtime_ns)
    last.write_bytes(last.read_bytes()[:-10])
    await asyncio.to_thread(postgres.start)
    await node.restart("lossless", database=database_url)
    await until(lambda: not list(node.data_dir.glob("backlog/*/*")))
    figures = await report(node.data_dir, database_url)
    assert (figures["requests"], len(figures["unsettled"])) == (1, 1)
