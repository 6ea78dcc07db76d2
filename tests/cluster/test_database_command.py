import time

import pytest

from proxy.ledger.period import DAY
from proxy.storage import moving
from proxy.storage.base import StorageError
from proxy.storage.store import open_store
from tests.support.agent import DESIGN, Agent, results_in, table
from tests.support.books import command, report
from tests.support.ledger import call
from tests.support.postgres import PASSWORD


async def with_history(start):
    [node] = await start("", "lossless", count=1)
    agent = Agent(node)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    await node.server.store.commit([call(0.25) for _ in range(300)], {}, node.clock.now)
    return node, agent


async def test_a_moved_ledger_carries_on_where_it_was(start, database_url):
    node, agent = await with_history(start)
    rewritten, place = results_in(agent.sent), {"data_dir": node.data_dir, "url": database_url}
    assert "Stop it first" in (await command("database", "move", **place)).stderr
    await node.stop()
    assert (await command("keys", "create", "alice", data_dir=node.data_dir)).exit_code == 0
    assert "is now at" in (await command("database", "move", **place)).stdout
    assert await report(**place) == await report(node.data_dir)
    assert "alice" in (await command("keys", "list", **place)).stdout

    await node.restart("lossless", database=database_url)
    await agent.say(DESIGN)
    assert results_in(agent.sent) == rewritten != [table()]
    assert len({record.conversation for record in node.records}) == 1
    assert agent.record.id in (await command("explain", agent.record.id, **place)).stdout
    for path in ("/", f"/?conversation={agent.record.conversation}"):
        assert (await node.get(path)).status == 200
    assert "was already at" in (await command("database", "move", **place)).stdout
    assert (await report(**place))["requests"] == 303


async def test_an_interrupted_move_is_not_served_and_can_be_finished(
    start, database_url, monkeypatch
):
    node, _ = await with_history(start)
    await node.stop()
    place, insert, done = {"data_dir": node.data_dir, "url": database_url}, moving._insert, []

    def fails_midway(into, rows, db):
        if len(done) == 2:
            raise StorageError("the connection was lost")
        done.append(insert(into, rows, db))

    with monkeypatch.context() as patch:
        patch.setattr(moving, "_AT_ONCE", 100)
        patch.setattr(moving, "_insert", fails_midway)
        assert (await command("database", "move", **place)).exit_code == 1
    with pytest.raises(StorageError, match="only part of a ledger"):
        open_store(node.data_dir, database_url)
    assert (await command("database", "move", **place)).exit_code == 0
    assert await report(**place) == await report(node.data_dir)


async def test_a_move_leaves_another_ledger_alone(start, database_url):
    node, _ = await with_history(start)
    await node.restart("lossless", database=database_url)
    await Agent(node).say(DESIGN)
    result = await command("database", "move", data_dir=node.data_dir, url=database_url)
    assert "already holds another ledger" in result.stderr
    assert (await report(node.data_dir, database_url))["requests"] == 1


async def test_pruning_keeps_totals_and_the_rewrites_that_a_node_uses_from_memory(start, url):
    [node] = await start(url, "lossless", count=1)
    node.clock.now = time.time() - 200 * DAY
    lasting, abandoned = Agent(node), Agent(node)
    for first, agent in enumerate((lasting, abandoned)):
        await agent.say(DESIGN, calls="list_orders")
        await agent.give(table(start=first))
        await agent.say(DESIGN)
    old, rewritten = lasting.record.id, results_in(lasting.sent)
    await node.server.store.catch_up()
    node.clock.now = time.time()
    await lasting.say(DESIGN)
    await node.stop()

    place = {"data_dir": node.data_dir, "url": url}
    before = await report(**place)
    pruned = await command("database", "prune", "--keep-days", "30", **place)
    # The abandoned conversation had one rewrite, and two points that were left untrimmed.
    assert [line.rpartition(" ")[2] for line in pruned.stdout.splitlines()] == ["6", "3"]
    after = await report(**place)
    for figure in ("requests", "actual_usd", "saved_usd", "by_lever"):
        assert after[figure] == pytest.approx(before[figure])
    assert (await command("explain", old, **place)).exit_code == 1
    assert (await command("explain", lasting.record.id, **place)).exit_code == 0
    await node.restart("lossless", database=url)
    await lasting.say(DESIGN)
    assert (results_in(lasting.sent), node.refusals) == (rewritten, [])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (PASSWORD, "secret", "password authentication failed"),
        (PASSWORD, "top@secret", "cannot be read"),
        (PASSWORD, "secret/secret", "cannot be read"),
        (PASSWORD, "secret%zz", "cannot be read"),
        ("postgresql://", "mysql://", "give a URL such as"),
        ("/postgres", "/absent", "does not exist"),
        (PASSWORD, PASSWORD, "there is no ledger at"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(
    tmp_path, database_url, right, wrong, message
):
    url = wrong.join(database_url.rsplit(right, 1))
    for name in (["report"], ["database", "prune", "--keep-days", "1"]):
        result = await command(*name, data_dir=tmp_path, url=url)
        assert message in result.stderr
        assert PASSWORD not in result.output
        assert "secret" not in result.output
